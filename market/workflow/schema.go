package workflow

import (
	"strings"

	"github.com/souk/souk/market/job"
)

// Schema is the part of JSON Schema that describes a workflow file. It keeps to draft 7, which editors know best.
type Schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Examples    []string           `json:"examples,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*Schema `json:"properties,omitempty"`
	Patterns    map[string]*Schema `json:"patternProperties,omitempty"`
	// Closed, if it points to false, refuses other keys.
	Closed      *bool              `json:"additionalProperties,omitempty"`
	Items       *Schema            `json:"items,omitempty"`
	AnyOf       []*Schema          `json:"anyOf,omitempty"`
	OneOf       []*Schema          `json:"oneOf,omitempty"`
	Definitions map[string]*Schema `json:"definitions,omitempty"`
}

// FileSchema describes the keys of a workflow file and the forms of their values, from the table of options. Any value may
// be a parameter, so only reading the file checks what a value says.
func FileSchema() *Schema {
	steps := &Schema{Description: "the steps, by name", Type: []string{"object"}, Patterns: map[string]*Schema{"": {Ref: "#/definitions/step"}}}
	need := object(map[string]*Schema{
		"step":  single("the step that is needed"),
		"each":  single("whether each task needs only the task with the same index"),
		"when":  {Description: "the stage to wait for", Type: []string{"string"}, Examples: []string{"done", "running", "failed", "ended"}},
		"files": single("whether the step's files are brought"),
		"as":    single("the folder in which they appear"),
	}, "step")
	step := object(map[string]*Schema{
		"run":   orList(single("a shell command, a script that starts with #!, or a list of a program and its arguments")),
		"needs": orList(&Schema{Description: "the steps that come first", AnyOf: []*Schema{single(""), need}}),
		"use":   single("another workflow file, to include as a component"),
		"with":  pairs("values for the component's parameters"),
		"steps": steps,
	})
	step.OneOf = []*Schema{{Required: []string{"run"}}, {Required: []string{"use"}}, {Required: []string{"steps"}}}
	file := object(map[string]*Schema{
		"steps":      steps,
		"parameters": {Description: "names for ${{ NAME }}, and their defaults", AnyOf: []*Schema{pairs(""), {Type: []string{"array"}, Items: single("")}}},
	}, "steps")
	for name, o := range options {
		value := valueOf(o)
		for _, key := range []string{name, strings.ReplaceAll(name, "-", "_")} {
			if file.Properties[key] = value; o.OfStep() {
				step.Properties[key] = value
			}
		}
	}
	file.Dialect, file.Title = "http://json-schema.org/draft-07/schema#", "Souk workflow"
	file.Patterns, file.Definitions = map[string]*Schema{"^x-": {}}, map[string]*Schema{"step": step}
	return file
}

// valueOf has the forms that keys reads.
func valueOf(o *job.Option) *Schema {
	value := single(o.Help)
	if o.Repeat || o.List {
		value = orList(value)
	}
	if strings.Contains(o.Arg, "=") {
		value = &Schema{Description: o.Help, AnyOf: []*Schema{value, pairs("")}}
	}
	return value
}

func single(about string) *Schema {
	return &Schema{Description: about, Type: []string{"string", "number", "boolean"}}
}

func orList(item *Schema) *Schema {
	bare := *item
	bare.Description = ""
	return &Schema{Description: item.Description, AnyOf: []*Schema{&bare, {Type: []string{"array"}, Items: &bare}}}
}

func pairs(about string) *Schema {
	value := single("")
	value.Type = append(value.Type, "null")
	return &Schema{Description: about, Type: []string{"object", "null"}, Patterns: map[string]*Schema{"": value}}
}

func object(keys map[string]*Schema, required ...string) *Schema {
	return &Schema{Type: []string{"object"}, Properties: keys, Required: required, Closed: new(false)}
}
