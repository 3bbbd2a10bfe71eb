// Command llmbus puts every LLM call on NATS JetStream.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
)

// version is set by a release build. Otherwise the Go toolchain's record of the module is used.
var version string

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	// A reader that leaves, such as head, must not kill a process that may be others' server.
	signal.Ignore(syscall.SIGPIPE)
	os.Exit(run(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr))
}

func commands() []*cli.Command {
	return []*cli.Command{
		demoCommand(),
		serveCommand(),
		provisionCommand(),
		healthCommand(),
		tokenCommand(),

		callCommand(),
		runCommand(),
		approveCommand(),
		denyCommand(),
		cancelCommand(),
		tailCommand(),
		sessionsCommand(),
		usageCommand(),
		budgetsCommand(),
		exportCommand(),
		verifyCommand(),
		replayCommand(),
		forkCommand(),
		rewindCommand(),
		execCommand(),
		explainCommand(),
		rerunCommand(),
		diffCommand(),

		pruneCommand(),
		deleteCommand(),
		mockCommand(),
	}
}

// parsing lets several runs share a process: the parser writes to its help flag and command, which are global.
var parsing sync.Mutex

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	parsing.Lock()
	parsed := sync.OnceFunc(parsing.Unlock)
	defer parsed()
	app := &cli.App{
		Name: "llmbus", Usage: "every LLM call on NATS JetStream", Version: buildVersion(),
		Reader: stdin, Writer: stdout, ErrWriter: stderr,
		Commands: commands(), DisableSliceFlagSeparator: true,
		ExitErrHandler: func(*cli.Context, error) {},
		OnUsageError: func(_ *cli.Context, err error, _ bool) error {
			return usagef("%w: flags go after the command, as in `llmbus sessions --data DIR`", err)
		},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return usagef("unknown command %.40q: see `llmbus --help`", c.Args().First())
			}
			return cli.ShowAppHelp(c)
		},
	}
	for _, command := range app.Commands {
		action := command.Action
		command.Action = func(c *cli.Context) error {
			parsed()
			return action(c)
		}
		command.OnUsageError = onUsageError
		command.HideHelpCommand = true // or `llmbus call help` would not be a prompt
	}
	err := app.RunContext(ctx, flagsFirst(app, args))
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) && !readerLeft(err) {
		fmt.Fprintln(stderr, "llmbus:", console.Text(err.Error()))
	}
	return exitCode(err)
}

// readerLeft picks a closed pipe on stdout, as opposed to a broken connection.
func readerLeft(err error) bool {
	file, ok := errors.AsType[*fs.PathError](err)
	return ok && errors.Is(file, syscall.EPIPE)
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
