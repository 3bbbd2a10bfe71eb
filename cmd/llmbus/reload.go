package main

import (
	"log/slog"

	"github.com/llmbus/llmbus"
)

// reload reads the configuration file again. Whatever is wrong with it, the process goes on.
func reload(pipeline *llmbus.Pipeline, path string, logger *slog.Logger) {
	config, err := llmbus.LoadConfig(path)
	if err == nil {
		err = pipeline.Reload(config)
	}
	if err != nil {
		logger.Error("reload failed, so the old configuration stays", "error", err)
		return
	}
	logger.Info("reloaded", "routes", len(config.Routes), "clients", len(config.Clients))
}
