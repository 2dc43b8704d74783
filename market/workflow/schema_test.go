package workflow

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

func TestTheSchemaTakesTheExamplesAndRefusesMistakes(t *testing.T) {
	text, _ := json.Marshal(FileSchema())
	document, _ := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	compiler := jsonschema.NewCompiler()
	added := compiler.AddResource("workflow.json", document)
	schema, err := compiler.Compile("workflow.json")
	if err := errors.Join(added, err); err != nil {
		t.Fatal(err)
	}
	files := map[string]bool{
		"{x-common: [1], mem_per_cpu: 1G, job-name: x, parameters: [n], steps: {a: {run: [x, 1], array: '${{ n }}'}}}":      true,
		"steps: {a: {run: x, env: {A: 1, B: }, fetch: [], sites: [p, q], exclusive: yes, needs: {step: b, when: running}}}": true,
		"name: x":                                    false,
		"steps: [{run: x}]":                          false,
		"steps: {a: {cpus: 2}}":                      false,
		"steps: {a: {run: x, use: b.yaml}}":          false,
		"steps: {a: {run: x, cpu: 2}}":               false,
		"steps: {a: {run: x, cpus: [2]}}":            false,
		"steps: {a: {run: x, budget: 2}}":            false,
		"steps: {a: {run: x, needs: [{each: on}]}}":  false,
		"steps: {a: {steps: {b: {run: x, wat: 1}}}}": false,
	}
	examples, _ := filepath.Glob("../../docs/examples/*/workflow.yaml")
	parts, _ := filepath.Glob("../../docs/examples/*/parts/*.yaml")
	for _, name := range slices.Concat(examples, parts) {
		example, _ := os.ReadFile(name)
		files[string(example)] = true
	}
	for file, valid := range files {
		var value map[string]any
		if err := yaml.Unmarshal([]byte(file), &value); err != nil {
			t.Fatal(err)
		}
		if err := schema.Validate(value); (err == nil) != valid || len(parts) == 0 {
			t.Errorf("%s\ngave %v", file, err)
		}
	}
	definition := FileSchema().Definitions["step"]
	for _, key := range stepKeys {
		if definition.Properties[key] == nil {
			t.Errorf("a step lacks the key %s", key)
		}
	}
}
