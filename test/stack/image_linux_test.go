package stack

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
)

// dockerStopGrace is how long `docker stop` waits before it kills.
const dockerStopGrace = 10 * time.Second

// image is the Dockerfile's last stage as a chroot, with its folders, user and variables.
type image struct {
	root string
	user uint32
	env  []string
}

func newImage(t *testing.T) image {
	if programs == "" || os.Geteuid() != 0 {
		t.Skipf("needs root for chroot, and %s set to short or full", modeVariable)
	}
	_, stage, _ := strings.Cut(strings.ReplaceAll(projectFile("Dockerfile"), "\\\n", ""), "FROM scratch")
	line := func(pattern string) [][]string {
		return regexp.MustCompile(`(?m)^`+pattern).FindAllStringSubmatch(stage, -1)
	}
	im := image{root: t.TempDir()}
	must(fmt.Sscan(line(`USER (\d+)`)[0][1], &im.user))
	for _, match := range line(`ENV (.*)`) {
		im.env = append(im.env, strings.Fields(regexp.MustCompile(`:\d+`).ReplaceAllString(match[1], ":0"))...)
	}
	check(t, os.Chmod(im.root, 0o755))
	for _, match := range line(`COPY .*--chown.* (/\w+)$`) {
		check(t, os.Mkdir(im.root+match[1], 0o755))
		check(t, os.Chown(im.root+match[1], int(im.user), int(im.user)))
	}
	// The image's binary is static. This one, built for the other tests, may need the C library.
	binary := filepath.Join(programs, "llmbus")
	files := map[string]string{"/llmbus": binary}
	libraries, _ := exec.Command("ldd", binary).Output()
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
		files[library] = library
	}
	for inside, outside := range files {
		check(t, os.MkdirAll(filepath.Dir(im.root+inside), 0o755))
		check(t, os.WriteFile(im.root+inside, must(os.ReadFile(outside)), 0o755))
	}
	return im
}

func (im image) command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(rig.Context(t), "/llmbus", args...)
	cmd.Dir, cmd.Env = "/", im.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: im.root, Credential: &syscall.Credential{Uid: im.user, Gid: im.user}, Pdeathsig: syscall.SIGKILL}
	return cmd
}

func TestTheImageRunsTheDemo(t *testing.T) {
	t.Parallel()
	if output, err := newImage(t).command(t, "demo").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestTheImageServesPublishedPortsBehindATokenAndStopsInTime(t *testing.T) {
	t.Parallel()
	im, provider := newImage(t), mock.Start(t, mock.Stall)
	check(t, os.WriteFile(im.root+"/llmbus.yaml", fmt.Appendf(nil, "routes: {main: {dialect: openai-chat, baseURL: %q, model: m}}", provider.URL), 0o644))
	serve := im.command(t, "serve", "--config", "/llmbus.yaml")
	log := bufio.NewScanner(must(serve.StderrPipe()))
	check(t, serve.Start())
	var ready []string
	for ready == nil && log.Scan() {
		t.Log(log.Text())
		ready = regexp.MustCompile(`ready http=http://\S+:(\d+) nats=nats://\S+:(\d+)`).FindStringSubmatch(log.Text())
	}
	if ready == nil {
		t.Fatal(serve.Wait())
	}
	// Like a published port, 127.0.0.2 does not reach a listener on 127.0.0.1.
	models, nats := "http://127.0.0.2:"+ready[1]+"/v1/models", "127.0.0.2:"+ready[2]
	nobody, token := rig.AsNobody(t), strings.TrimSpace(string(must(im.command(t, "token").Output())))
	if with, without := nobody.Get(t, models, token), nobody.Get(t, models, "none"); with != http.StatusOK || without != http.StatusUnauthorized {
		t.Errorf("HTTP: status %d with the token, %d without", with, without)
	}
	if with, without := nobody.Connect(nats, token), nobody.Connect(nats, ""); with != nil || without == nil {
		t.Errorf("NATS: %v with the token, %v without", with, without)
	}

	call := im.command(t, "call", "hi")
	check(t, call.Start())
	must(provider.WaitArrived(rig.Context(t), 1))
	check(t, serve.Process.Signal(syscall.SIGTERM))
	defer time.AfterFunc(dockerStopGrace, func() { _ = serve.Process.Kill() }).Stop()
	if err := serve.Wait(); err != nil {
		t.Errorf("stopped during an attempt: %v", err)
	}
	check(t, call.Process.Kill())
	_ = call.Wait() // it was killed
}
