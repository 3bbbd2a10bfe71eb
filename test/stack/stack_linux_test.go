package stack

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
)

const modeVariable = "LLMBUS_CHAOS"

// programs is the folder with llmbus and nats-server, built from this checkout and its go.mod.
var programs string

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

func buildAndRun(m *testing.M) int {
	if role := os.Getenv(roleVariable); role != "" {
		if err := playRole(role); err != nil {
			fmt.Println("llmbus:", err)
			return 1
		}
		return 0
	}
	switch mode := os.Getenv(modeVariable); mode {
	case "":
	case "short", "full":
		programs = must(os.MkdirTemp("", "llmbus-programs"))
		defer os.RemoveAll(programs)
		build := exec.Command("go", "build", "-ldflags=-s -w", "-o", programs, filepath.Join(root, "cmd/llmbus"), "github.com/nats-io/nats-server/v2")
		if output, err := build.CombinedOutput(); err != nil {
			fmt.Printf("%v\n%s", err, output)
			return 1
		}
	default:
		fmt.Printf("%s is %q: want short or full\n", modeVariable, mode)
		return 2
	}
	return m.Run()
}

// layout says how a stack differs from compose.yaml.
type layout struct {
	// single runs the first node alone, on the part of the configuration that is not about the cluster.
	single bool
	// provider, if set, is the address of one that stands in for the mock.
	provider string
	copies   map[string]int      // of each service
	shell    map[string]string   // the variables that compose.yaml reads
	flags    map[string][]string // added to a service's command
}

// stack is compose.yaml on processes of this machine. Commands, variables and
// mounted files are the file's own. Only addresses and paths are changed: each
// listener gets a free port on a loopback address, and each mount a temporary folder.
type stack struct {
	layout
	t         *testing.T
	project   *types.Project
	dir, ip   string
	addresses map[string]string
	running   map[string][]*process // by service
}

// newStack starts nothing.
func newStack(t *testing.T, l layout) *stack {
	if programs == "" {
		t.Skipf("runs real processes: set %s to short or full", modeVariable)
	}
	s := &stack{
		layout: l, t: t, project: loadCompose(t, l.shell), dir: must(os.MkdirTemp("", "llmbus-stack")),
		// Outgoing connections come from 127.0.0.1, so none takes a port here while its owner is down.
		ip:        fmt.Sprintf("127.%d.%d.1", 1+rand.N(250), rand.N(250)),
		addresses: map[string]string{}, running: map[string][]*process{},
	}
	t.Cleanup(s.down)
	return s
}

func up(t *testing.T, l layout) *stack {
	s := newStack(t, l)
	for _, name := range s.nodes() {
		s.launch(name, name)
	}
	if l.provider == "" {
		s.launch("mock", "mock")
	} else {
		s.addresses["mock:8000"] = l.provider
	}
	s.awaitHealth(s.all()...)
	// Several at once, on a cluster that may still be electing, as when every service provisions for itself.
	var provisioning sync.WaitGroup
	for i := range 3 {
		p := s.prepare("provision", fmt.Sprint("provision-", i))
		provisioning.Go(func() {
			if output, err := p.command(p.argv...).CombinedOutput(); err != nil {
				t.Errorf("provision: %v\n%s", err, output)
			}
		})
	}
	provisioning.Wait()
	for _, service := range slices.Sorted(maps.Keys(l.copies)) {
		for i := range l.copies[service] {
			s.launch(service, fmt.Sprintf("%s-%d", service, i+1))
		}
	}
	s.awaitHealth(s.all()...)
	if t.Failed() {
		t.FailNow()
	}
	return s
}

func (s *stack) down() {
	for _, p := range s.all() {
		p.kill()
		if at := strings.Index(p.output(), "Violation"); at >= 0 {
			s.t.Errorf("%s: %.200s", p.name, p.output()[at:])
		}
	}
	if s.t.Failed() || os.Getenv(modeVariable+"_KEEP") != "" {
		s.t.Logf("logs and stores are kept in %s", s.dir)
	} else {
		check(s.t, os.RemoveAll(s.dir))
	}
}

func (s *stack) nodes() []string {
	if s.single {
		return nodes[:1]
	}
	return nodes
}

func (s *stack) all() []*process { return slices.Concat(slices.Collect(maps.Values(s.running))...) }

func (s *stack) launch(service, name string) {
	p := s.prepare(service, name)
	p.start()
	s.running[service] = append(s.running[service], p)
}

var address = regexp.MustCompile(`(0\.0\.0\.0|127\.0\.0\.1|nats-\d|mock):(\d+)`)

// localize replaces the addresses in text, as the container with that name sees them.
func (s *stack) localize(name, text string) string {
	if s.single {
		text = strings.NewReplacer("cluster.conf", "server.conf", "replicas: 3", "replicas: 1", "nats-2:", "nats-1:", "nats-3:", "nats-1:").Replace(text)
	}
	return address.ReplaceAllStringFunc(text, func(found string) string {
		if host, port, _ := strings.Cut(found, ":"); net.ParseIP(host) != nil {
			found = name + ":" + port
		}
		for s.addresses[found] == "" {
			listener := must(net.Listen("tcp", s.ip+":0"))
			if free := listener.Addr().String(); !slices.Contains(slices.Collect(maps.Values(s.addresses)), free) {
				s.addresses[found] = free
			}
			listener.Close()
		}
		return s.addresses[found]
	})
}

func (s *stack) prepare(service, name string) *process {
	config, home := s.project.Services[service], filepath.Join(s.dir, name)
	p := &process{t: s.t, name: name, service: service, log: home + ".log", env: []string{"HOME=" + home}}
	var paths []string
	for _, v := range config.Volumes {
		local := filepath.Join(home, v.Target)
		paths = append(paths, v.Target, local)
		check(s.t, os.MkdirAll(filepath.Dir(local), 0o700))
		switch {
		case v.Type == types.VolumeTypeVolume:
			p.volume = local
			check(s.t, os.Mkdir(local, 0o700))
		case must(os.Stat(v.Source)).IsDir():
			check(s.t, os.CopyFS(local, os.DirFS(v.Source)))
		default:
			check(s.t, os.WriteFile(local, []byte(s.localize(name, string(must(os.ReadFile(v.Source))))), 0o600))
		}
	}
	translate := func(texts ...string) (local []string) {
		for _, text := range texts {
			local = append(local, strings.NewReplacer(paths...).Replace(s.localize(name, text)))
		}
		return local
	}
	for variable, value := range config.Environment {
		if value != nil {
			p.env = append(p.env, translate(variable+"="+*value)...)
		}
	}
	if p.argv = append(translate(config.Command...), s.flags[service]...); config.Build != nil {
		p.argv = append([]string{"llmbus"}, p.argv...) // the image's entry point
	}
	p.argv[0] = filepath.Join(programs, p.argv[0])
	if test := config.HealthCheck.Test; len(test) > 0 {
		p.healthCheck = translate(test[1:]...)
	}
	return p
}

// awaitHealth runs the containers' health checks until they pass. It does wget's part itself.
func (s *stack) awaitHealth(processes ...*process) {
	for _, p := range processes {
		eventually(s.t, p.name+" is not healthy", func() error {
			if p.healthCheck[0] == "wget" {
				return get(p.healthCheck[len(p.healthCheck)-1])
			}
			return p.command(append([]string{filepath.Join(programs, p.healthCheck[0])}, p.healthCheck[1:]...)...).Run()
		})
	}
}

func get(url string) error {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return nil
}

func (s *stack) urls() string {
	return s.localize("", *s.project.Services["provision"].Environment["LLMBUS_NATS"])
}

func (s *stack) client(user string) *bus.Client {
	s.t.Helper()
	nc, err := natsconn.Dial(s.urls(), nats.UserInfo(user, password(s.project, user)), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	check(s.t, err)
	s.t.Cleanup(nc.Close)
	j, err := journal.Open(s.t.Context(), nc, journal.Options{Logger: slog.New(slog.NewTextHandler(s.t.Output(), nil))})
	check(s.t, err)
	s.t.Cleanup(j.Close)
	return rig.ClientOn(j)
}

// llmbus runs a command as the observer, and returns its standard output.
func (s *stack) llmbus(args ...string) ([]byte, error) {
	p := process{env: []string{"HOME=" + s.dir, "LLMBUS_NATS=" + s.urls(), "LLMBUS_NATS_USER=observer", "LLMBUS_NATS_PASSWORD=" + password(s.project, "observer")}}
	output, err := p.command(append([]string{filepath.Join(programs, "llmbus")}, args...)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("llmbus %s: %w: %s", args[0], err, exit.Stderr)
	}
	return output, err
}
