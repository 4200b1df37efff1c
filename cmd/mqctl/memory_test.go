//go:build linux && !race

package main

import (
	"bufio"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// limited is a command that the kernel gives 768 MiB of memory.
func limited(t *testing.T, args ...string) *exec.Cmd {
	cmd := process(t, args...)
	cmd.Env = append(cmd.Env, "GOMAXPROCS=2") // The stacks of threads count too.
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -d 786432 && exec "$@"`, "sh"}, cmd.Args...)
	return cmd
}

func withKeys(size int) string { return `{"body":"x","keys":[` + strings.Repeat("1,", size/2) + `1]}` }

func TestALineOfManyKeysIsRefusedWithinAMemoryLimit(t *testing.T) {
	cmd := limited(t, "send", newPath(t), "t", "--json")
	cmd.Stdin = strings.NewReader(withKeys(24 << 20))
	out, _ := cmd.CombinedOutput()
	assert.Equal(t, exitFailed, cmd.ProcessState.ExitCode())
	assert.Regexp(t, `^mqctl: line 1: it has 12582913 keys`, string(out[:min(len(out), 200)]))
}

func TestARequestOfManyKeysIsRefusedWithinAMemoryLimit(t *testing.T) {
	cmd := limited(t, "web", storeOf(t, "a"), "--allow-changes")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	address := regexp.MustCompile(`http://\S+`).FindString(line) + "api/topics/t/messages"
	eachWithinItsLimit := strings.Repeat(withKeys(30_000)+",", 999) + withKeys(30_000)
	for _, messages := range []string{withKeys(30 << 20), eachWithinItsLimit} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, address, strings.NewReader(`{"messages":[`+messages+`]}`))
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusRequestEntityTooLarge, response.StatusCode)
	}
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	assert.NoError(t, cmd.Wait())
}
