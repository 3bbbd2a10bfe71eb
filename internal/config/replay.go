package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/llmbus/llmbus/services/replayer"
)

// checkReplay checks what has to do with recordings, on a route of any dialect. It returns the key at fault with the error.
func (c Config) checkReplay(r Route) (string, error) {
	if r.dialect() == replayer.Dialect {
		switch _, key, err := r.matching(); {
		case err != nil:
			return key, err
		case len(r.Fallback) > 0:
			return "fallback", errors.New("a replay never calls a provider, so it has no fallback: it follows the recorded ones")
		case len(r.Pool) > 0:
			return "pool", errors.New("a replay never calls a provider, so it has no pool")
		case r.Recording == "":
			return "recording", errors.New("a replay route needs a recording: a session file, or a folder of them")
		}
		return "", nil
	}
	for _, next := range r.Fallback {
		if c.Routes[next].dialect() == replayer.Dialect {
			return "fallback", fmt.Errorf("route %q is a replay, and would pass a recorded answer off as a live one", next)
		}
	}
	notReplay := errors.New("only a route with `dialect: replay` takes this")
	switch {
	case r.Recording != "":
		return "recording", notReplay
	case r.Match != "":
		return "match", notReplay
	case len(r.Ignore) > 0:
		return "ignore", notReplay
	case r.Speed != 0:
		return "speed", notReplay
	}
	return "", nil
}

func (r Route) matching() (m replayer.Matching, key string, err error) {
	switch strings.ToLower(strings.TrimSpace(r.Match)) {
	case "", "request":
	case "order":
		m.ByOrder = true
	default:
		return m, "match", fmt.Errorf("want request or order, not %.40q", r.Match)
	}
	if m.Ignore, err = replayer.CompileIgnore(r.Ignore); err != nil {
		return m, "ignore", err
	}
	m.Speed = r.Speed
	return m, "speed", replayer.CheckSpeed(r.Speed)
}

func (c Config) loadRecording(name string) (*replayer.Recording, error) {
	r := c.Routes[name]
	matching, key, err := r.matching()
	if err != nil {
		return nil, c.errorAt(err, "routes", name, key)
	}
	recording, err := replayer.Load(c.resolve(r.Recording), matching)
	if err != nil {
		return nil, c.errorAt(err, "routes", name, "recording")
	}
	return recording, nil
}
