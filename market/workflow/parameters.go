package workflow

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/market/job"
)

// A shell refuses "${{" as a bad substitution, so no working command holds these marks.
const opening, closing = "${{", "}}"

// shellSigns are what could end a quotation or start another command.
const shellSigns = "\n;&|<>()$`\\\"'#"

var parameterName = regexp.MustCompile(`^[A-Za-z_][\w-]*$`)

// argument is a value for a parameter, and where it was given.
type argument struct{ name, value, where string }

// bind sets the scope's values from the file's parameters and the arguments. It calls missing for a parameter that gets none.
func (s *scope) bind(parameters entry, arguments []argument, missing func(name string) error) error {
	declared, err := s.declared(parameters)
	if err != nil {
		return err
	}
	values := make(map[string]string, len(declared))
	given := make(map[string]bool, len(arguments))
	for _, p := range declared {
		if !parameterName.MatchString(p.key) {
			return p.wrap(errors.New("it cannot name a parameter; use letters, digits, hyphens and underscores, with no digit or hyphen first"))
		}
		if values[p.key], err = s.text(p); err != nil {
			return err
		}
	}
	for _, a := range arguments {
		if _, ok := values[a.name]; !ok {
			return fmt.Errorf("%s: %s has no parameter %.80q; %s", a.where, s.file, a.name, suggest(a.name, maps.Keys(values), "declare it there under parameters"))
		}
		values[a.name], given[a.name] = a.value, true
	}
	if i := slices.IndexFunc(declared, func(p entry) bool { return isEmpty(p.value) && !given[p.key] }); i >= 0 {
		return missing(declared[i].key)
	}
	s.values = values
	return nil
}

// declared reads a mapping from names to defaults, or a list of names that have none.
func (s *scope) declared(parameters entry) (declared []entry, err error) {
	switch {
	case parameters.value == nil:
		return nil, nil
	case parameters.value.Kind != yaml.SequenceNode:
		return s.mapping(parameters, asTyped)
	}
	err = s.eachItem(parameters, func(item entry) error {
		declared = append(declared, entry{item.value.Value, item.at, &yaml.Node{Kind: yaml.ScalarNode}})
		return nil
	})
	return declared, err
}

// text reads a single value, with the parameters put in.
func (s *scope) text(e entry) (string, error) { return s.fill(e, "") }

// code is text for a shell or an interpreter, to which a parameter must add no commands.
func (s *scope) code(e entry) (string, error) { return s.fill(e, shellSigns) }

func (s *scope) fill(e entry, forbidden string) (string, error) {
	if e.value.Kind != yaml.ScalarNode {
		return "", e.wrap(errors.New(`it takes a single value here; quote one that holds ": " or starts with [ or {`))
	}
	var filled strings.Builder
	for rest := e.value.Value; ; {
		before, after, found := strings.Cut(rest, opening)
		if !found {
			return filled.String() + rest, nil
		}
		name, after, closed := strings.Cut(after, closing)
		name = strings.TrimSpace(name)
		value, known := s.values[name]
		switch i := strings.IndexAny(value, forbidden); {
		case !closed:
			return "", e.wrap(errors.New("a ${{ is never closed; write ${{ NAME }}, or ${{}} for the three signs themselves"))
		case name == "":
			value = opening
		case !known:
			return "", e.wrap(fmt.Errorf("there is no parameter %.80q; %s", name, suggest(name, maps.Keys(s.values), "declare it under parameters, at the top of this file")))
		case filled.Len()+len(value) > job.MaxScript:
			return "", e.wrap(fmt.Errorf("with its parameters put in, the value is over %d MiB; send long text as a file", job.MaxScript>>20))
		case i >= 0:
			return "", e.wrap(fmt.Errorf(`the value of %s holds %q, which would be taken for code; pass it by "env: {X: '${{ %[1]s }}'}" and write "$X", or give run as a list`, name, value[i]))
		}
		if err := s.spend(e.at, len(value)); err != nil {
			return "", err
		}
		filled.WriteString(before)
		filled.WriteString(value)
		rest = after
	}
}
