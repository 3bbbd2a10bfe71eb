package recording

import "github.com/llmbus/llmbus"

// LoadConfig reads the routes to record from. It leaves out what the file says of its own server and gateway.
func LoadConfig(path string) (llmbus.Config, error) {
	config, err := llmbus.LoadConfig(path)
	config.Storage, config.Clients = llmbus.Storage{}, nil
	return config, err
}
