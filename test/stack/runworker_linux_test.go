package stack

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/bus"
)

// With roleVariable set to worker or tool, the test binary is that process of the chaos run.
const (
	roleVariable    = "LLMBUS_CHAOS_ROLE"
	effectsVariable = "LLMBUS_CHAOS_EFFECTS"
	readyLine       = "ready\n"
	toolTimeout     = 5 * time.Second
)

// effect is a start of a tool, as the tool itself wrote it down. It owes nothing to the bus.
type effect struct {
	bus.ToolCall
	Ticket string
	At     time.Time
}

type ticketArguments struct {
	Ticket string `json:"ticket"`
}

// effectTool notes its start before anything else, and then takes long enough to be interrupted.
func effectTool(name string) bus.Tool {
	tool := bus.NewTool(name, "", func(ctx context.Context, args ticketArguments) (string, error) {
		effects := must(os.OpenFile(os.Getenv(effectsVariable), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
		defer effects.Close()
		if err := json.NewEncoder(effects).Encode(effect{bus.ToolCallFrom(ctx), args.Ticket, time.Now()}); err != nil {
			return "", err
		}
		time.Sleep(rand.N(400 * time.Millisecond))
		return "done", nil
	})
	tool.Timeout = toolTimeout
	return tool
}

// deskAgent has a tool of each kind: lookup is idempotent, refund needs approval, notify is remote, charge is none of these.
func deskAgent(client *bus.Client) bus.Agent {
	lookup, refund, notify := effectTool("lookup"), effectTool("refund"), bus.NewRemoteTool[ticketArguments](client, "notify", "")
	lookup.Idempotent, refund.Approval, notify.Timeout = true, true, toolTimeout
	billing := bus.Agent{Name: "billing", Model: "billing", Tools: []bus.Tool{refund}}
	return bus.Agent{Name: "desk", Model: "desk", Parallel: true, Tools: []bus.Tool{lookup, effectTool("charge"), refund, notify, billing.AsTool("")}}
}

func playRole(role string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	nc, err := natsconn.Dial(os.Getenv("LLMBUS_NATS"), nats.UserInfo(role, os.Getenv("LLMBUS_NATS_PASSWORD")))
	if err != nil {
		return err
	}
	defer nc.Close()
	if role == "tool" {
		stopServing, err := bus.ServeTools(nc, bus.Options{}, effectTool("notify"))
		if err != nil {
			return err
		}
		fmt.Print(readyLine)
		<-ctx.Done()
		stopServing()
		return nil
	}
	client, err := bus.New(ctx, nc, bus.Options{})
	if err != nil {
		return err
	}
	defer client.Close()
	fmt.Print(readyLine)
	return deskAgent(client).Serve(ctx, client)
}
