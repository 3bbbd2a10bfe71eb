package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// timeResponses uses the Responses API on a chat route, so each request and reply is translated.
func timeResponses(w *stopwatch) error {
	create := func(fields string) func() (string, error) {
		return func() (string, error) {
			return fetch(w.ctx, w.server.baseURL()+"/responses", fmt.Sprintf(`{%s"model":%q,"input":"%s"}`, fields, w.model(), w.text()))
		}
	}
	// After its deltas, a stream has the whole text again in each of four closing events.
	wholeStream := func(events string) error {
		deltas, closing, _ := strings.Cut(events, "event: response.output_text.done")
		return errors.Join(w.whole(deltas), hasTokens(4*w.tokens)(closing))
	}
	w.time("POST /v1/responses, streamed", create(`"stream":true,`), wholeStream)
	w.time("POST /v1/responses", create(""), w.whole)
	w.time("POST /v1/responses, background, streamed", create(`"background":true,"stream":true,`), wholeStream)

	reply, err := create("")()
	var stored struct{ ID string }
	if err := errors.Join(err, json.Unmarshal([]byte(reply), &stored)); err != nil {
		return err
	}
	w.time("POST /v1/responses, with previous_response_id", create(fmt.Sprintf(`"previous_response_id":%q,`, stored.ID)), w.whole)
	w.timeGet("GET /v1/responses/ID", "/v1/responses/"+stored.ID, w.whole)
	w.timeGet("GET /v1/responses/ID/input_items", "/v1/responses/"+stored.ID+"/input_items", has(w.bytes/7, "naïve"))
	return nil
}
