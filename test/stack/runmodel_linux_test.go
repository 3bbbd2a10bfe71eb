package stack

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// conversation is what playModel reads of an OpenAI chat request.
type conversation struct {
	Model    string
	Messages []struct {
		Role, Content string
		ToolCallID    string `json:"tool_call_id"`
	}
}

// playModel is a provider whose reply follows from the conversation alone, so a request may come any number of times.
func playModel(w http.ResponseWriter, r *http.Request) {
	var c conversation
	if err := json.NewDecoder(r.Body).Decode(&c); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable) // its caller died while sending it
		return
	}
	ticket, calls := c.Messages[0].Content, []string{}
	for i, id := range c.nextCalls() {
		name, arguments := strings.TrimSuffix(id, "-again"), fmt.Sprintf(`{"ticket":%q}`, ticket)
		if name == "billing" {
			arguments = fmt.Sprintf(`{"task":%q}`, ticket)
		}
		calls = append(calls, fmt.Sprintf(`{"index":%d,"id":%q,"type":"function","function":{"name":%q,"arguments":%q}}`, i, id, name, arguments))
	}
	delta, finish := fmt.Sprintf(`{"content":%q}`, "closed "+ticket), "stop"
	if len(calls) > 0 {
		delta, finish = `{"tool_calls":[`+strings.Join(calls, ",")+`]}`, "tool_calls"
	}
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":%s,\"finish_reason\":%q}]}\n\ndata: [DONE]\n\n", delta, finish)
}

// nextCalls returns the ids of the tool calls to make, which are their tools' names. As a careless model would, it repeats a call whose outcome is unknown.
func (c conversation) nextCalls() (ids []string) {
	results := map[string]string{}
	for _, m := range c.Messages {
		results[m.ToolCallID] = m.Content
	}
	steps := [][]string{{"lookup", "charge", "notify"}, {"refund"}}
	if c.Model == "billing" {
		steps = steps[1:]
	} else if strings.HasSuffix(c.Messages[0].Content, delegated) {
		steps = [][]string{{"lookup", "charge", "notify", "billing"}}
	}
	for _, step := range steps {
		for _, name := range step {
			_, repeated := results[name+"-again"]
			if result, made := results[name]; !made {
				ids = append(ids, name)
			} else if strings.Contains(result, "not known whether") && !repeated && name != "billing" {
				ids = append(ids, name+"-again")
			}
		}
		if len(ids) > 0 {
			break
		}
	}
	return ids
}
