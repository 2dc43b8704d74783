package server

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// uses walks from some code through the package's functions, and finds the parameters, body and list that they handle.
func uses(code ast.Node, functions map[string]*ast.FuncDecl, seen, found map[string]bool) {
	follow := func(name string) {
		if f := functions[name]; f != nil && !seen[name] {
			seen[name] = true
			uses(f.Body, functions, seen, found)
		}
	}
	ast.Inspect(code, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.SelectorExpr:
			if types.ExprString(n.X) == "s" {
				follow("s." + n.Sel.Name)
			}
		case *ast.CallExpr:
			called := types.ExprString(n.Fun)
			follow(called)
			at, reads := map[string]int{"p.number": 0, "p.flag": 0, "p.seconds": 0, "r.URL.Query().Get": 0, "parameter": 1}[called]
			if shape, isBody := strings.CutPrefix(called, "body["); isBody {
				found["takes["+shape] = true
			} else if called == "stream" {
				write := n.Args[2].(*ast.FuncLit).Type.Params.List[0].Type.(*ast.FuncType)
				found["lists["+strings.TrimPrefix(types.ExprString(write.Params.List[0].Type), "*")+"]"] = true
			} else if reads {
				if name, err := strconv.Unquote(types.ExprString(n.Args[at])); err == nil {
					found[name] = true
				}
			}
		}
		return true
	})
}

// The compiler ties a route to the type that it answers with. This ties it to the rest of what its row declares.
func TestEachRouteDeclaresWhatItsHandlerUses(t *testing.T) {
	functions := map[string]*ast.FuncDecl{}
	files, _ := filepath.Glob("*.go")
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, d := range file.Decls {
			if f, ok := d.(*ast.FuncDecl); ok && f.Recv == nil {
				functions[f.Name.Name] = f
			} else if ok && types.ExprString(f.Recv.List[0].Type) == "*Server" {
				functions["s."+f.Name.Name] = f
			}
		}
	}
	rows := functions["s.table"].Body.List[0].(*ast.ReturnStmt).Results[0].(*ast.CompositeLit).Elts
	for i, r := range new(Server).table() {
		declared, used := r.query(), map[string]bool{}
		uses(rows[i], functions, map[string]bool{}, used)
		if !strings.HasPrefix(r.address, "P") {
			// A handler that serves several methods reads a body only for POST and PUT.
			maps.DeleteFunc(used, func(use string, _ bool) bool { return strings.HasPrefix(use, "takes[") })
		}
		ast.Inspect(rows[i], func(n ast.Node) bool {
			if generic, ok := n.(*ast.IndexExpr); ok {
				declared = append(declared, types.ExprString(generic))
			}
			return true
		})
		if slices.Sort(declared); !slices.Equal(declared, slices.Sorted(maps.Keys(used))) {
			t.Errorf("%s declares %q, and its handler uses %q", r.address, declared, slices.Sorted(maps.Keys(used)))
		}
	}
}
