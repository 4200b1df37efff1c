package suite_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// A child process sends the files of Go's net package and prints the name of
// each one that is confirmed. It is killed three times, and then left to finish.
func TestConfirmedFilesSurviveAKill(t *testing.T) {
	const storeVariable = "MQ_TEST_FILE_STORE"
	files := netSourceFiles(t)
	if path := os.Getenv(storeVariable); path != "" {
		sendMissingFiles(t, path, files)
	}

	path := filepath.Join(t.TempDir(), "queue.db")
	stored := map[string]bool{}
	for run := range 4 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env, child.Stderr = append(os.Environ(), storeVariable+"="+path), os.Stderr
		confirmations, err := child.StdoutPipe()
		require.NoError(t, err)
		permits, err := child.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, child.Start())

		// The child gets a few more permits than the kill waits for, so that it
		// dies with sends under way however far ahead of this process it runs.
		killAt := len(files) / 8
		if run == 3 {
			killAt = len(files) - len(stored)
		}
		_, err = permits.Write(make([]byte, killAt+len(files)/8))
		require.NoError(t, err)
		var confirmed []string
		for lines := bufio.NewScanner(confirmations); lines.Scan(); {
			require.Contains(t, files, lines.Text())
			confirmed = append(confirmed, lines.Text())
			if len(confirmed) == killAt {
				require.NoError(t, child.Process.Kill())
			}
		}
		require.Error(t, child.Wait())
		require.GreaterOrEqual(t, len(confirmed), killAt)

		b, err := mq.Open(path, mq.Options{})
		require.NoError(t, err)
		before := stored
		stored = intactFiles(t, b, files)
		require.Subset(t, stored, before)
		for _, name := range confirmed {
			require.True(t, stored[name], "%s was confirmed", name)
			require.Len(t, collect(t, b.Lookup(t.Context(), "files", name)), 1)
		}
		require.Equal(t, run == 3, len(stored) == len(files))
		require.NoError(t, b.Verify(t.Context()))
		require.NoError(t, b.Close())
	}
}

func netSourceFiles(t *testing.T) map[string][]byte {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip(err)
	}
	require.NoError(t, err)
	files, dir := map[string][]byte{}, os.DirFS(filepath.Join(strings.TrimSpace(string(goroot)), "src", "net"))
	require.NoError(t, fs.WalkDir(dir, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		files[name], err = fs.ReadFile(dir, name)
		if len(files[name]) == 0 {
			delete(files, name)
		}
		return err
	}))
	require.Greater(t, len(files), 200)
	return files
}

// intactFiles returns the names in the store, each of which must be there once and with its bytes.
func intactFiles(t *testing.T, b *mq.Broker, files map[string][]byte) map[string]bool {
	stored := map[string]bool{}
	for _, record := range collect(t, b.Messages(t.Context(), "files", mq.Earliest)) {
		name := record.Keys[0]
		require.False(t, stored[name], "%s is stored twice", name)
		require.True(t, bytes.Equal(files[name], record.Body), "%s changed", name)
		stored[name] = true
	}
	return stored
}

// sendMissingFiles sends a file for each byte of standard input, and never closes the store.
func sendMissingFiles(t *testing.T, path string, files map[string][]byte) {
	b, err := mq.Open(path, mq.Options{})
	require.NoError(t, err)
	require.NoError(t, b.CreateTopic(t.Context(), "files", mq.TopicOptions{}))
	p, err := b.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)

	names := make(chan string)
	for range 16 {
		go func() {
			for name := range names {
				_, err := p.Send(context.Background(), mq.Message{Topic: "files", Keys: []string{name}, Body: files[name]})
				if err != nil {
					fmt.Fprintln(os.Stderr, err)
					os.Exit(1)
				}
				fmt.Println(name)
			}
		}()
	}
	stored := intactFiles(t, b, files)
	for name := range files {
		if !stored[name] {
			_, err := os.Stdin.Read(make([]byte, 1))
			require.NoError(t, err)
			names <- name
		}
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}
