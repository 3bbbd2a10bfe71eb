package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// httpClient keeps a connection for each client of the largest load.
var httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4096, DisableCompression: true}}

// send makes a POST, or a GET if there is no body.
func send(ctx context.Context, url, body string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	return httpClient.Do(request)
}

func fetch(ctx context.Context, url, body string) (string, error) {
	response, err := send(ctx, url, body)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %.200s", response.Status, reply)
	}
	return string(reply), err
}

func streamer(baseURL, model string) oneCall {
	return func(ctx context.Context, prompt string) ([]time.Duration, error) {
		return streamTurn(ctx, baseURL, model, `{"role":"user","content":"`+prompt+`"}`, io.Discard)
	}
}

var lineBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// streamTurn counts a reply only if all its tokens come, in order, and then its end. It writes them to text.
func streamTurn(ctx context.Context, baseURL, model, messages string, text io.Writer) (lags []time.Duration, err error) {
	response, err := send(ctx, baseURL+"/chat/completions", `{"stream":true,"model":"`+model+`","messages":[`+messages+`]}`)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	buffer := lineBuffers.Get().(*[32 << 10]byte)
	defer lineBuffers.Put(buffer)
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(buffer[:], len(buffer))
	paced, missing := readModel(model)
	var latest int64
	ended := false
	for lines.Scan() {
		at := bytes.IndexByte(lines.Bytes(), stampMark)
		if at < 0 {
			ended = ended || string(lines.Bytes()) == "data: [DONE]"
			continue
		}
		token, _, _ := bytes.Cut(lines.Bytes()[at:], []byte{'"'})
		_, _ = text.Write(token) // a buffer, or nothing
		sent, _ := strconv.ParseInt(string(token[1:]), 36, 64)
		if sent < latest {
			return nil, errors.New("a token came out of order")
		}
		latest, missing = sent, missing-1
		if paced {
			lags = append(lags, time.Since(time.UnixMicro(sent)))
		}
	}
	if lines.Err() != nil || missing != 0 || !ended {
		return nil, errors.Join(lines.Err(), fmt.Errorf("%s with %d tokens missing", response.Status, missing))
	}
	return lags, nil
}
