package mock_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"

	"github.com/llmbus/llmbus/mock"
)

func ExampleListen() {
	server, err := mock.Listen(mock.Config{Script: []mock.Step{mock.PartialDisconnect, mock.RateLimit, mock.Say("hello")}})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	for range 3 {
		resp, err := http.Post(server.URL+"/v1/chat/completions", "application/json", strings.NewReader(`{"model":"m","stream":true}`))
		if err != nil {
			log.Fatal(err)
		}
		_, err = io.ReadAll(resp.Body)
		resp.Body.Close()
		fmt.Println(resp.StatusCode, err)
	}
	// Output:
	// 200 unexpected EOF
	// 429 <nil>
	// 200 <nil>
}
