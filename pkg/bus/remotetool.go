package bus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/remotetool"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// remoteTimeout is the default, since a process that dies sends no word of it.
const remoteTimeout = time.Minute

// ErrNotRun is for a tool to return, as it is or wrapped, when it is sure that nothing was started.
var ErrNotRun = runner.ErrNotRun

// RemoteTool returns a tool that another process serves, on the subject <namespace>-api.tool.<name>. Its Timeout
// is a minute. If nobody serves it, the call is not run. If no answer comes, its outcome is unknown.
func (c *Client) RemoteTool(tool llm.Tool) Tool {
	return Tool{Tool: tool, Timeout: remoteTimeout, Run: func(ctx context.Context, arguments json.RawMessage) (string, error) {
		if err := validateToolName(tool.Name); err != nil {
			return "", fmt.Errorf("%w: %w", ErrNotRun, err)
		}
		return remotetool.Call(ctx, c.j.Conn(), c.j.Names().Tool(tool.Name), tool.Name, arguments)
	}}
}

// NewRemoteTool is [Client.RemoteTool] with the schema of a struct, as in [NewTool].
func NewRemoteTool[Args any](c *Client, name, description string) Tool {
	return c.RemoteTool(llm.Tool{Name: name, Description: description, Parameters: mustSchema[Args](name)})
}

// ServeTools serves tools to agents in other processes, and returns once they can be called. Any number of
// processes may serve one. Of opts it uses Namespace and Logger. stop waits for the calls that are running.
func ServeTools(nc *nats.Conn, opts Options, tools ...Tool) (stop func(), err error) {
	namespace := cmp.Or(events.Namespace(opts.Namespace), events.DefaultNamespace)
	if err := namespace.Validate(); err != nil {
		return nil, invalid(err)
	}
	served := map[string]*runner.Tool{}
	for _, tool := range tools {
		switch {
		case served[tool.Name] != nil:
			err = errors.New("two tools have that name")
		case tool.agent != nil:
			err = errors.New("a sub-agent runs in its parent's process")
		case tool.Approval:
			err = errors.New("approval is asked for by the agent: set it on the agent's remote tool")
		default:
			served[tool.Name], err = tool.compile(nil, false)
		}
		if err = errors.Join(err, validateToolName(tool.Name)); err != nil {
			return nil, invalid(fmt.Errorf("tool %.80q: %w", tool.Name, err))
		}
	}
	server, err := remotetool.Serve(nc, topology.Names{Namespace: namespace}, cmp.Or(opts.Logger, slog.Default()), served)
	if err != nil {
		return nil, fmt.Errorf("serve tools: %w", err)
	}
	return server.Close, nil
}

// validateToolName keeps a name to one token of a subject.
func validateToolName(name string) error { return events.ValidateID("tool", name) }
