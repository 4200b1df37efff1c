package mq_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests hold the shape of the module. Those of its behaviour are in internal/suite.

const module = "github.com/mq/mq"

// mayImport lists, for each package that has a rule, what it may use of this module.
var mayImport = map[string][]string{
	".":                     {"internal/attach", "internal/engine", "internal/errs", "internal/record", "internal/testhook", "internal/ticks"},
	"internal/engine":       {"internal/engine/store", "internal/engine/group", "internal/sql92", "internal/clock", "internal/errs", "internal/record", "internal/testhook", "internal/ticks"},
	"internal/engine/store": {"internal/boltfile", "internal/engine/group", "internal/errs", "internal/record", "internal/testhook", "internal/ticks"},
	"internal/engine/group": {"internal/errs"},
	"internal/ticks":        {"internal/errs"},
	"internal/record":       {"internal/errs"},
	"internal/attach":       {"internal/errs"},
	"internal/boltfile":     {},
	"internal/clock":        {},
	"internal/errs":         {},
	"internal/sql92":        {},
	"internal/testhook":     {},
}

// belowTheAPI are the packages that no client of the root's API may use.
var belowTheAPI = []string{"internal/engine", "internal/engine/store", "internal/boltfile", "internal/engine/group", "internal/clock", "internal/testhook"}

func TestImportsGoDown(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	require.NoError(t, err)
	relative := func(path string) string { return strings.TrimPrefix(strings.Replace(path, module, ".", 1), "./") }
	ruled := 0
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		pkg := relative(paths[0])
		allowed, hasRule := mayImport[pkg]
		if hasRule {
			ruled++
		}
		knowsBolt := strings.HasPrefix(pkg, "internal/engine/store") || pkg == "internal/boltfile"
		for _, path := range paths[1:] {
			imported := relative(path)
			switch {
			case strings.HasPrefix(path, "go.etcd.io/bbolt"):
				assert.True(t, knowsBolt, "%s imports bbolt", pkg)
			case pkg == "." && path == "net":
				assert.Fail(t, "the root opens no socket")
			case !strings.HasPrefix(path, module), knowsBolt && !hasRule, pkg == "mqtest" && imported == "internal/testhook":
			case hasRule:
				assert.Contains(t, allowed, imported, "what %s may import", pkg)
			default:
				assert.NotContains(t, belowTheAPI, imported, "what %s may not import", pkg)
			}
		}
	}
	require.Equal(t, len(mayImport), ruled, "each rule has its package")
}

func TestTheRootIsSmall(t *testing.T) {
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	require.LessOrEqual(t, len(files), 25)
}

func TestNoTypeIsSpreadOverManyFiles(t *testing.T) {
	files := map[string][]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, declaration := range file.Decls {
			if method, ok := declaration.(*ast.FuncDecl); ok && method.Recv != nil {
				name := filepath.Join(filepath.Dir(path), typeName(method.Recv.List[0].Type))
				files[name] = slices.Compact(append(files[name], path))
			}
		}
		return nil
	}))
	require.Contains(t, files, "Broker")
	for name, paths := range files {
		assert.LessOrEqual(t, len(paths), 10, "%s has methods in %v", name, paths)
	}
}

func typeName(receiver ast.Expr) (name string) {
	ast.Inspect(receiver, func(node ast.Node) bool {
		if identifier, ok := node.(*ast.Ident); ok && name == "" {
			name = identifier.Name
		}
		return name == ""
	})
	return name
}
