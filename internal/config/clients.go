package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/clients"
	"github.com/llmbus/llmbus/internal/secret"
	"github.com/llmbus/llmbus/pkg/events"
)

// maxClientTokens bounds the lines of a tokenFile. A rotation needs two.
const maxClientTokens = 16

// Client is one entry under clients.
type Client struct {
	TokenEnv  string            `yaml:"tokenEnv"`
	TokenFile string            `yaml:"tokenFile"`
	Labels    map[string]string `yaml:"labels"`
	Routes    []string          `yaml:"routes"`
}

func (c Config) checkClient(name string) error {
	client := c.Clients[name]
	switch {
	case (client.TokenEnv == "") == (client.TokenFile == ""):
		return errors.New("give either tokenEnv or tokenFile")
	case client.TokenEnv != "" && !variableName.MatchString(client.TokenEnv):
		return errors.New("tokenEnv is the name of the variable that holds the token, such as SUPPORT_TOKEN, with no $")
	case client.Routes != nil && len(client.Routes) == 0:
		return errors.New("routes is empty: name some, or leave it out for all")
	}
	for _, route := range client.Routes {
		// A gateway that runs apart from the callers may have a file with no routes.
		if _, ok := c.Routes[route]; !ok && len(c.Routes) > 0 {
			return fmt.Errorf("there is no route %.140q", route)
		}
	}
	return errors.Join(events.ValidateID("client", name), events.Labels(client.Labels).Validate())
}

// BuildClients reads the clients' tokens. It returns nil if there are no clients.
func (c Config) BuildClients(getenv func(string) string, adminToken string) (table *clients.Table, err error) {
	var all []clients.Client
	for _, name := range slices.Sorted(maps.Keys(c.Clients)) {
		entry := c.Clients[name]
		client := clients.Client{Name: name, Labels: maps.Clone(entry.Labels), Routes: slices.Clone(entry.Routes)}
		if entry.TokenFile != "" {
			client.TokenFile, err = secret.Open(c.resolve(entry.TokenFile), maxClientTokens)
			err = withoutPastedKey(err, entry.TokenFile)
		} else if client.Token = strings.TrimSpace(getenv(entry.TokenEnv)); client.Token == "" {
			err = fmt.Errorf("the variable %s is not set where the gateway runs", shown(entry.TokenEnv, "tokenEnv"))
		}
		if err != nil {
			return nil, c.errorAt(err, "clients", name)
		}
		all = append(all, client)
	}
	if len(all) > 0 {
		table, err = clients.NewTable(all, adminToken)
	}
	if err != nil {
		return nil, c.errorAt(err, "clients")
	}
	return table, nil
}
