package stack

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/recorder"
)

var (
	root     = must(filepath.Abs("../.."))
	nodes    = []string{"nats-1", "nats-2", "nats-3"}
	services = []string{"caller", "assembler", "retrier", "recorder", "replayer", "gateway"}
)

// must is for what fails only if the checkout or the machine is broken.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func projectFile(name string) string { return string(must(os.ReadFile(filepath.Join(root, name)))) }

// loadCompose reads compose.yaml as `docker compose` does in a shell that has just these variables.
func loadCompose(t testing.TB, shell map[string]string) *types.Project {
	t.Helper()
	project, err := loader.LoadWithContext(t.Context(), types.ConfigDetails{
		WorkingDir: root, ConfigFiles: []types.ConfigFile{{Filename: filepath.Join(root, "compose.yaml")}}, Environment: shell,
	})
	check(t, err)
	return project
}

// nodeOptions parses a file under deploy/nats with a node's environment.
func nodeOptions(t *testing.T, node types.ServiceConfig, file string) *server.Options {
	t.Helper()
	for name, value := range node.Environment {
		t.Setenv(name, *value)
	}
	opts, err := server.ProcessConfigFile(filepath.Join(root, "deploy/nats", file))
	check(t, err)
	return opts
}

func TestEveryContainerIsConfined(t *testing.T) {
	for name, s := range loadCompose(t, map[string]string{"OPENAI_API_KEY": "sk-key"}).Services {
		if user, _, _ := strings.Cut(s.User, ":"); user == "" || user == "0" || user == "root" || !s.ReadOnly {
			t.Errorf("%s runs as %q, read-only %t", name, s.User, s.ReadOnly)
		}
		for _, port := range s.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s publishes port %s on %q", name, port.Published, port.HostIP)
			}
		}
		if name != "provision" && (s.HealthCheck == nil || s.HealthCheck.Test[0] != "CMD" || s.Restart != "unless-stopped") {
			t.Errorf("%s needs a health check without a shell, and a restart policy", name)
		}
		if key := s.Environment["OPENAI_API_KEY"]; (key != nil) != (name == "caller") {
			t.Errorf("%s has the provider key: %t", name, key != nil)
		}
	}
}

func TestEachServiceHasAContainerAndAUserOfItsOwn(t *testing.T) {
	project := loadCompose(t, nil)
	all := must(host.Pipeline{Journal: &journal.Journal{}, Recorder: recorder.Config{Dir: "data"}}.Services())
	for _, service := range all {
		s, ok := project.Services[service.Name]
		user := service.Name
		if user == "retention" {
			user = "admin" // no role may remove events
		}
		if !ok || user != "admin" && !slices.Contains(services, service.Name) {
			t.Fatalf("service %s has no container, or is not tested here", service.Name)
		}
		if !slices.Equal([]string(s.Command[:3]), []string{"serve", "--only", service.Name}) || *s.Environment["LLMBUS_NATS_USER"] != user {
			t.Errorf("%s runs %v as %s", service.Name, s.Command, *s.Environment["LLMBUS_NATS_USER"])
		}
		if grace := time.Duration(*s.StopGracePeriod); grace <= caller.DefaultDrain || *s.Environment["LLMBUS_DRAIN"] != caller.DefaultDrain.String() {
			t.Errorf("%s is killed after %s, before it has drained, or keeps the image's short drain", service.Name, grace)
		}
	}
}

// ownCredentials sets every variable that has a public default.
func ownCredentials() map[string]string {
	shell := map[string]string{}
	for _, variable := range regexp.MustCompile(`\$\{(\w+):-local-`).FindAllStringSubmatch(projectFile("compose.yaml"), -1) {
		shell[variable[1]] = "1k-" + variable[1] // NATS would read it as a number, were it not quoted
	}
	return shell
}

func TestTheClusterSyncsEveryWriteToAVolume(t *testing.T) {
	shell := ownCredentials()
	project := loadCompose(t, shell)
	for _, name := range nodes {
		node := project.Services[name]
		opts := nodeOptions(t, node, filepath.Base(node.Command[len(node.Command)-1]))
		onVolume := slices.ContainsFunc(node.Volumes, func(v types.ServiceVolumeConfig) bool { return v.Type == "volume" && v.Target == opts.StoreDir })
		if !opts.SyncAlways || !onVolume || len(opts.Routes) != len(nodes) || opts.ServerName != name || opts.Cluster.Password != shell["ROUTE_PASSWORD"] {
			t.Errorf("%s: sync always %t, on a volume %t, routes %v, name %s", name, opts.SyncAlways, onVolume, opts.Routes, opts.ServerName)
		}
		if !strings.HasPrefix(node.Image, "nats:"+server.VERSION+"-") {
			t.Errorf("%s runs %s, and the tests run %s", name, node.Image, server.VERSION)
		}
		for _, user := range opts.Users {
			if user.Password != shell[strings.ToUpper(user.Username)+"_PASSWORD"] || (user.Permissions == nil) != (user.Username == "admin") {
				t.Errorf("user %s: password %q, permissions %v", user.Username, user.Password, user.Permissions)
			}
		}
	}
	for _, name := range append([]string{"provision"}, services...) {
		env := project.Services[name].Environment
		if *env["LLMBUS_NATS_PASSWORD"] != shell[strings.ToUpper(*env["LLMBUS_NATS_USER"])+"_PASSWORD"] {
			t.Errorf("%s does not get its user's password", name)
		}
	}
}

func TestItNeedsNoKeyAndARealRouteIsOneEdit(t *testing.T) {
	shipped := projectFile("deploy/llmbus.yaml")
	edited := regexp.MustCompile(`# (main: .*)\n.*`).ReplaceAllString(shipped, "$1")
	passed := loadCompose(t, nil).Services["caller"].Environment
	for text, needsKey := range map[string]bool{shipped: false, edited: true} {
		c, err := config.Parse("llmbus.yaml", []byte(text))
		check(t, err)
		variable := c.Routes["main"].APIKeyEnv
		if _, reaches := passed[variable]; len(c.Routes) != 1 || (variable != "") != needsKey || reaches != needsKey || c.Storage.Replicas != len(nodes) {
			t.Errorf("%s\ngives %+v", text, c)
		}
	}
}

func TestTheImageIsBuiltFromAllThatTheBinaryImports(t *testing.T) {
	sent := strings.Fields(projectFile(".dockerignore"))
	for dir := range strings.Lines(string(must(exec.Command("go", "list", "-deps", "-f", "{{.Dir}}", filepath.Join(root, "cmd/llmbus")).Output()))) {
		inside, ours := strings.CutPrefix(filepath.ToSlash(strings.TrimSpace(dir)), filepath.ToSlash(root)+"/")
		if dir == root+"\n" {
			inside, ours = "*.go", true
		}
		if folder, _, _ := strings.Cut(inside, "/"); ours && !slices.Contains(sent, "!"+folder) {
			t.Errorf(".dockerignore leaves out %s", inside)
		}
	}
	version := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(projectFile("go.mod"))[1]
	if !strings.Contains(projectFile("Dockerfile"), " golang:"+version+" ") {
		t.Errorf("the Dockerfile does not build with Go %s", version)
	}
}

func password(project *types.Project, user string) string {
	return strings.Trim(*project.Services[nodes[0]].Environment[strings.ToUpper(user)+"_PASSWORD"], `"`)
}
