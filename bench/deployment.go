package main

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

// deployment is one `llmbus serve` with every service on, and what runs beside it.
type deployment struct {
	nodes       int    // of an outside NATS server or cluster that syncs every write; 0 for the embedded server
	moreCallers int    // processes that run only a caller
	settings    string // more lines of the configuration file
	routes      string // more lines of its routes
	baseURL     string // of the default route; default: the lab's provider
}

func (l *lab) configuration(d deployment) string {
	return fmt.Sprintf("storage: {replicas: %d}\n%sdefaultRoute: main\nroutes:\n  main: {dialect: openai-chat, baseURL: %q}\n%s",
		max(d.nodes, 1), d.settings, cmp.Or(d.baseURL, l.provider.baseURL()), d.routes)
}

// serve starts a deployment in a data directory of its own.
func (l *lab) serve(d deployment) (*child, error) {
	data, err := os.MkdirTemp(l.dir, "data-")
	if err != nil {
		return nil, err
	}
	rest := &child{}
	urls, err := rest.startNodes(data, d.nodes)
	serve := func(args ...string) (*child, error) {
		config := filepath.Join(data, "llmbus.yaml")
		if err := os.WriteFile(config, []byte(l.configuration(d)), 0o600); err != nil {
			return nil, err
		}
		return start(exec.Command(l.binary, append([]string{"serve", "--data", data, "--config", config, "--nats", strings.Join(urls, ",")}, args...)...))
	}
	for i := 0; err == nil && i < d.moreCallers; i++ {
		err = rest.add(serve("--only", "caller"))
	}
	var c *child
	if err == nil {
		c, err = serve("--http", "127.0.0.1:0", "--nats-listen", "127.0.0.1:0")
	}
	if err != nil {
		rest.stop()
		return nil, err
	}
	c.data, c.others = data, rest.others
	return c, nil
}

func (c *child) add(other *child, err error) error {
	if err == nil {
		c.others = append(c.others, other)
	}
	return err
}

func (c *child) startNodes(dir string, nodes int) (urls []string, err error) {
	var peers, routes []string
	for range nodes {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		peers, routes = append(peers, free.Addr().String()), append(routes, `"nats://`+free.Addr().String()+`"`)
		free.Close()
	}
	for i, peer := range peers {
		store := filepath.Join(dir, fmt.Sprint("node", i))
		config := fmt.Sprintf("server_name: node%d\nlisten: \"127.0.0.1:-1\"\njetstream {store_dir: %q, sync_interval: always}\n", i, store)
		if nodes > 1 {
			config += fmt.Sprintf("cluster {name: bench, listen: %q, routes: [%s]}\n", peer, strings.Join(routes, ","))
		}
		if err := os.WriteFile(store+".conf", []byte(config), 0o600); err != nil {
			return nil, err
		}
		if err := c.add(startRole(store + ".conf")); err != nil {
			return nil, err
		}
		urls = append(urls, c.others[i].nats)
	}
	return urls, nil
}

// playNode is nats-server, of the version that llmbus embeds.
func playNode(config string) error {
	options, err := server.ProcessConfigFile(config)
	if err != nil {
		return err
	}
	options.NoSigs = true
	node, err := server.NewServer(options)
	if err != nil {
		return err
	}
	node.Start()
	fmt.Printf("ready nats=%s\n", node.ClientURL())
	select {}
}
