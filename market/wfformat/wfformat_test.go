package wfformat

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

const sample = `{"name": "w", "schemaVersion": "1.5", "workflow": {
"specification": {
	"tasks": [
		{"id": "c", "name": "sum", "parents": ["b"], "inputFiles": ["x", "y"]},
		{"id": "b", "name": "count", "parents": [], "outputFiles": ["y"]},
		{"id": "a", "name": "split", "children": ["b"], "inputFiles": ["book"], "outputFiles": ["x"]}],
	"files": [{"id": "book", "sizeInBytes": 9}, {"id": "x", "sizeInBytes": 5}, {"id": "y", "sizeInBytes": 2}]},
"execution": {"tasks": [
	{"id": "a", "runtimeInSeconds": 1.5, "coreCount": 4}, {"id": "b", "runtimeInSeconds": 0}, {"id": "c", "runtimeInSeconds": 3}]}}}`

func TestTasksComeAfterTheirParents(t *testing.T) {
	x, y := File{"x", 5, 0}, File{"y", 2, 1}
	want := Workflow{"w", []Task{
		{ID: "a", Name: "split", Time: 1500 * time.Millisecond, Cores: 4, Inputs: []File{{"book", 9, -1}}, Outputs: []File{x}},
		{ID: "b", Name: "count", Cores: 1, Parents: []int{0}, Outputs: []File{y}},
		{ID: "c", Name: "sum", Time: 3 * time.Second, Cores: 1, Parents: []int{0, 1}, Inputs: []File{x, y}},
	}}
	got, err := Read(strings.NewReader(sample))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
	if n := got.Tasks[2].BytesFrom(0); n != 5 {
		t.Errorf("c takes %d bytes from a", n)
	}
}

func TestBadDocumentsAreRefused(t *testing.T) {
	for _, c := range []struct{ from, to, says string }{
		{`{"name"`, `["name"`, "not WfFormat"},
		{`"1.5"`, `"1.4"`, "convert"},
		{`"specification"`, `"other"`, "no task"},
		{`"id": "b", "name"`, `"id": "c", "name"`, "two tasks"},
		{`"parents": []`, `"parents": ["c"]`, "cycle"},
		{`"parents": []`, `"parents": ["\u001b"]`, `"\x1b", which is not a task`},
		{`["book"]`, `["film"]`, `"film", which is not in`},
		{`"outputFiles": ["y"]`, `"outputFiles": ["x"]`, "both write"},
		{`"id": "b", "run`, `"id": "z", "run`, "no run time"},
		{`: 1.5,`, `: 1e300,`, "limits"},
		{`: 9}`, `: -9}`, "limits"},
	} {
		if _, err := Read(strings.NewReader(strings.Replace(sample, c.from, c.to, 1))); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("with %s: %v", c.to, err)
		}
	}
}
