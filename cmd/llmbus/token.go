package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/guard"
)

func tokenCommand() *cli.Command {
	return &cli.Command{
		Name: "token", Usage: "print the API key for this user's serve; none if it admits the user without one",
		Before: noArguments,
		Action: func(c *cli.Context) error {
			token, err := guard.Token(os.Getenv(tokenVariable))
			if err != nil {
				return usage(err)
			}
			_, err = fmt.Fprintln(c.App.Writer, cmp.Or(token, "none"))
			return err
		},
	}
}
