package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
)

// forecasts stands in for a weather service.
var forecasts = map[string]string{
	"lisbon": "21 °C, sunny",
	"oslo":   "3 °C, sleet",
}

type place struct {
	City string `json:"city" jsonschema:"the city's name in English"`
}

func getWeather(_ context.Context, p place) (string, error) {
	forecast, ok := forecasts[strings.ToLower(p.City)]
	if !ok {
		return "", fmt.Errorf("there is no forecast for %q", p.City)
	}
	return forecast, nil
}

// advise answers a question, and lets the model look the weather up on the way.
func advise(ctx context.Context, session *bus.Session, today time.Time, question string) (bus.Outcome, error) {
	agent := bus.Agent{Tools: []bus.Tool{bus.NewTool("get_weather", "Returns today's weather in a city.", getWeather)}}
	req := bus.Prompt(question)
	req.System = "You advise on what to wear, in one sentence. Today is " + today.Format(time.DateOnly) + "."
	return agent.Run(ctx, session, req)
}
