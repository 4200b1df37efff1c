// Package docs_test holds the manual to the code.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var checkout = os.DirFS("../..")

// filesEndingIn returns the text of the checkout's files, by path.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(checkout, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err == nil && entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case err != nil || !strings.HasSuffix(name, suffix):
			return err
		}
		text, err := fs.ReadFile(checkout, name)
		files[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

var fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

func withoutLayout(code string) string { return strings.Join(strings.Fields(code), " ") }

// isQuoted reports whether source has a snippet's parts in order. A line "// ..." parts them.
func isQuoted(snippet, source string) bool {
	for part := range strings.SplitSeq(snippet, "// ...") {
		_, rest, found := strings.Cut(source, withoutLayout(part))
		if !found {
			return false
		}
		source = rest
	}
	return true
}

func TestGoInTheDocsIsQuotedFromCodeThatCompiles(t *testing.T) {
	var sources []string
	for _, source := range filesEndingIn(t, ".go") {
		sources = append(sources, withoutLayout(source))
	}
	for name, page := range filesEndingIn(t, ".md") {
		t.Run(name, func(t *testing.T) {
			for _, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
				quotes := func(source string) bool { return isQuoted(block[2], source) }
				assert.True(t, block[1] != "go" || slices.ContainsFunc(sources, quotes), "no Go file has:\n%s", block[2])
			}
		})
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)]+))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation := regexp.MustCompile(`[^\w -]`)
	pages := filesEndingIn(t, ".md")
	for name, page := range pages {
		t.Run(name, func(t *testing.T) {
			prose := regexp.MustCompile("`[^`\n]*`").ReplaceAllString(fencedBlock.ReplaceAllString(page, ""), "")
			for _, found := range link.FindAllStringSubmatch(prose, -1) {
				target, anchor := name, found[2]
				if found[1] != "" {
					target = path.Join(path.Dir(name), found[1])
				}
				_, err := fs.Stat(checkout, target)
				assert.NoError(t, err)
				isAnchor := func(h []string) bool {
					return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
				}
				assert.True(t, anchor == "" || slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), isAnchor), "%s has no #%s", target, anchor)
			}
		})
	}
}
