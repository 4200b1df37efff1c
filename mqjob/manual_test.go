package mqjob_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The manual may leave out an example's lines, but not change or reorder them.
func TestTheManualQuotesTheExamples(t *testing.T) {
	examples := string(must(os.ReadFile("example_test.go"))) + string(must(os.ReadFile("../interop/outbox/example_test.go")))
	blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile("../docs/jobs.md"))), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		rest := examples
		for line := range strings.Lines(block[1]) {
			var found bool
			_, rest, found = strings.Cut(rest, strings.TrimSpace(line))
			require.True(t, found, "no example has this line of docs/jobs.md: %s", line)
		}
	}
}
