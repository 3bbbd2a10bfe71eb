package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/keyvalue"
	"github.com/llmbus/llmbus/pkg/events"
)

// flagsFirst moves a command's flags ahead of its arguments, where the parser
// looks for them, so that a flag typed last is never taken for a prompt.
func flagsFirst(app *cli.App, args []string) []string {
	if len(args) < 3 || app.Command(args[1]) == nil {
		return args
	}
	flags, rest := slices.Clone(args[:2]), []string{"--"}
	for i := 2; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			return slices.Concat(flags, rest, args[i+1:])
		case len(arg) < 2 || arg[0] != '-':
			rest = append(rest, arg)
		case !takesValue(app.Command(args[1]), strings.TrimLeft(arg, "-")):
			flags = append(flags, arg)
		case i+1 == len(args):
			return append(flags, arg) // the parser says that its value is missing
		default:
			flags = append(flags, arg, args[i+1])
			i++
		}
	}
	return append(flags, rest...)
}

func takesValue(command *cli.Command, name string) bool {
	return slices.ContainsFunc(command.Flags, func(f cli.Flag) bool {
		described, ok := f.(cli.DocGenerationFlag)
		return ok && described.TakesValue() && slices.Contains(f.Names(), name)
	})
}

// oneArgument returns the command's only argument.
func oneArgument(c *cli.Context) (string, error) {
	if c.NArg() != 1 {
		return "", usagef("%s takes one argument, %s, and got %d", c.Command.Name, c.Command.ArgsUsage, c.NArg())
	}
	return c.Args().First(), nil
}

func noArguments(c *cli.Context) error {
	if c.NArg() > 0 {
		return usagef("%s takes no argument, and got %.40q", c.Command.Name, c.Args().First())
	}
	return nil
}

// sessionArgument returns the command's only argument, a session id.
func sessionArgument(c *cli.Context) (string, error) {
	id, err := oneArgument(c)
	if err != nil {
		return "", err
	}
	return id, usage(events.ValidateID("session", id))
}

func jsonFlag(what string) cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print " + what} }

func labelFlag(what string) cli.Flag {
	return &cli.StringSliceFlag{Name: "label", Usage: what + " `KEY=VALUE`; may be repeated"}
}

func labels(c *cli.Context) (events.Labels, error) {
	parsed, err := keyvalue.ParseLabels(c.StringSlice("label"))
	return parsed, usage(err)
}
