package config

import "github.com/llmbus/llmbus/internal/topology"

// Topology returns what provisioning needs of the configuration.
func (c Config) Topology() topology.Storage {
	return topology.Storage{Replicas: int(c.Storage.Replicas), MaxBytes: int64(c.Storage.MaxBytes)}
}

// Check finds what is wrong with a configuration, whatever the environment holds.
func (c Config) Check() error { return c.check() }
