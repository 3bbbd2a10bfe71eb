package mcptool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	defaultTimeout = time.Minute
	// keyField is the member of a call's _meta that has its stable key.
	keyField = "llmbus/key"
	// maxName and unfitForName say what every provider takes as a tool's name.
	maxName = 64
)

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

func (s *Server) listTools(ctx context.Context, session *mcp.ClientSession) (tools []bus.Tool, err error) {
	var offered []string
	for tool, err := range session.Tools(ctx, nil) {
		if err != nil {
			return nil, err
		}
		offered = append(offered, tool.Name)
		if len(s.config.Only) > 0 && !slices.Contains(s.config.Only, tool.Name) {
			continue
		}
		adapted, err := s.adapt(tool)
		if err != nil {
			return nil, fmt.Errorf("tool %.140q: %w", tool.Name, err)
		}
		tools = append(tools, adapted)
	}
	for _, name := range s.config.Only {
		if !slices.Contains(offered, name) {
			return nil, fmt.Errorf("it has no tool %q, but has %.140q", name, offered)
		}
	}
	return tools, nil
}

func (s *Server) adapt(tool *mcp.Tool) (bus.Tool, error) {
	name := unfitForName.ReplaceAllString(s.config.Prefix+tool.Name, "_")
	if len(name) > maxName {
		return bus.Tool{}, fmt.Errorf("its name is past the %d characters that providers take: leave it out with Only", maxName)
	}
	schema, err := json.Marshal(tool.InputSchema)
	hints := tool.Annotations
	return bus.Tool{
		Tool:       llm.Tool{Name: name, Description: tool.Description, Parameters: schema},
		Idempotent: s.config.TrustHints && hints != nil && (hints.IdempotentHint || hints.ReadOnlyHint),
		Timeout:    defaultTimeout,
		Run: func(ctx context.Context, arguments json.RawMessage) (string, error) {
			return s.call(ctx, tool.Name, arguments)
		},
	}, err
}

func (s *Server) call(ctx context.Context, name string, arguments json.RawMessage) (string, error) {
	session, err := s.liveSession(ctx)
	if err != nil {
		return "", fmt.Errorf("the MCP server cannot be reached (%w), so %w", withoutURL(err), bus.ErrNotRun)
	}
	meta, trace := mcp.Meta{keyField: bus.ToolCallFrom(ctx).Key}, propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, trace)
	for field, value := range trace {
		meta[field] = value
	}
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Meta: meta, Name: name, Arguments: arguments})
	switch {
	case isRefusal(err):
		return "", fmt.Errorf("the MCP server refused: %w", err)
	case err != nil:
		return "", fmt.Errorf("the MCP server gave no result (%w), so %w", withoutURL(err), bus.ErrOutcomeUnknown)
	case result.IsError:
		return "", errors.New(textOf(result))
	default:
		return textOf(result), nil
	}
}

// withoutURL keeps the server's URL, which may hold a secret, from the model and the log.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}

// textOf gives a result as text, and names what it has to leave out.
func textOf(result *mcp.CallToolResult) string {
	var parts []string
	for _, content := range result.Content {
		parts = append(parts, describe(content))
	}
	if len(parts) == 0 && result.StructuredContent != nil {
		structured, _ := json.Marshal(result.StructuredContent) // it has just been decoded
		return string(structured)
	}
	return strings.Join(parts, "\n")
}

func describe(content mcp.Content) string {
	switch c := content.(type) {
	case *mcp.TextContent:
		return c.Text
	case *mcp.ResourceLink:
		return fmt.Sprintf("[%s: %s]", c.Name, c.URI)
	case *mcp.ImageContent:
		return fmt.Sprintf("[an image (%s), left out]", c.MIMEType)
	case *mcp.AudioContent:
		return fmt.Sprintf("[audio (%s), left out]", c.MIMEType)
	case *mcp.EmbeddedResource:
		if c.Resource != nil && len(c.Resource.Blob) == 0 {
			return c.Resource.Text
		}
	}
	return "[content that is not text, left out]"
}
