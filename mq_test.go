package mq_test

import (
	"errors"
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

// parts are the packages under internal/engine. Each may import those before it, and the engine all of them.
var parts = []string{"group", "space", "health", "store", "commit", "topics", "delivery", "timers", "reclaim", "repair"}

// leaves lists the packages that know no engine, each with what it may use of this module.
var leaves = map[string][]string{
	"internal/attach":   {"internal/errs"},
	"internal/boltfile": {},
	"internal/clock":    {},
	"internal/errs":     {},
	"internal/guard":    {"internal/errs"},
	"internal/oneway":   {},
	"internal/ranking":  {},
	"internal/record":   {"internal/errs"},
	"internal/sql92":    {},
	"internal/testhook": {},
	"internal/ticks":    {"internal/errs"},
}

// door is the one package through which a Conn to another process reaches the engine's types.
const door = "internal/remote"

// mayImport reports whether one package of this module may use another.
func mayImport(pkg, imported string) bool {
	rank := func(path string) int { return slices.Index(parts, strings.TrimPrefix(path, "internal/engine/")) }
	inEngine := func(path string) bool { return strings.HasPrefix(path, "internal/engine") }
	_, isLeaf := leaves[imported]
	if allowed, ok := leaves[pkg]; ok {
		return slices.Contains(allowed, imported)
	}
	switch {
	case pkg == ".":
		return isLeaf || imported == door || imported == "internal/engine" || rank(imported) >= rank("topics")
	case pkg == door:
		return isLeaf || slices.Contains([]string{"", "/group", "/topics", "/delivery", "/timers"}, strings.TrimPrefix(imported, "internal/engine"))
	case rank(pkg) >= 0:
		return isLeaf || rank(imported) >= 0 && rank(imported) < rank(pkg)
	case inEngine(pkg):
		return isLeaf || inEngine(imported)
	case imported == door:
		return strings.HasPrefix(pkg, "internal/link") || pkg == "mqhttp"
	case imported == "internal/testhook":
		return pkg == "mqtest"
	}
	return !inEngine(imported) && imported != "internal/boltfile" && imported != "internal/clock"
}

func TestImportsGoDown(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip(err)
	}
	require.NoError(t, err)
	relative := func(path string) string { return strings.TrimPrefix(strings.Replace(path, module, ".", 1), "./") }
	for _, part := range parts {
		require.DirExists(t, "internal/engine/"+part)
	}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		pkg := relative(paths[0])
		for _, path := range paths[1:] {
			switch {
			case strings.HasPrefix(path, "go.etcd.io/bbolt"):
				assert.True(t, strings.HasPrefix(pkg, "internal/engine/store") || pkg == "internal/boltfile", "%s imports bbolt", pkg)
			case pkg == "." && path == "net":
				assert.Fail(t, "the root opens no socket")
			case strings.HasPrefix(path, module):
				assert.True(t, mayImport(pkg, relative(path)), "%s imports %s", pkg, relative(path))
			}
		}
	}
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
