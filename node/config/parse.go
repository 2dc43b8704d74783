package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A lineError places an error in the file.
type lineError struct {
	line int
	error
}

func parse(home string, text []byte) (Config, error) {
	c := defaults()
	top, err := topLevel(text)
	if err == nil {
		err = (&reader{settings: c.settings(), lines: map[string]int{}}).section("", top)
	}
	if err != nil {
		return Config{}, placed(home, err)
	}
	if !filepath.IsAbs(c.WorkDir) {
		c.WorkDir = filepath.Join(home, c.WorkDir)
	}
	c.WorkDir, err = filepath.Abs(c.WorkDir)
	return c, err
}

func placed(home string, err error) error {
	if at, ok := errors.AsType[lineError](err); ok {
		return fmt.Errorf("%s:%d: %w", path(home), at.line, err)
	}
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if rest, found := strings.CutPrefix(message, "line "); found {
		return fmt.Errorf("%s:%s; check the quotes, and use plain spaces, not tabs or no-break spaces", path(home), rest)
	}
	return fmt.Errorf("%s: %s; it must be YAML, saved as UTF-8", path(home), message)
}

// topLevel returns the file's mapping, which is empty if the file says nothing.
func topLevel(text []byte) (*yaml.Node, error) {
	top := &yaml.Node{Kind: yaml.MappingNode}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return top, nil
		} else if err != nil {
			return nil, err
		}
		switch body := document.Content[0]; {
		case unset(body):
		case body.Kind != yaml.MappingNode:
			return nil, lineError{body.Line, errors.New(`expected lines such as "cpus: 8", with a space after the colon`)}
		case len(top.Content) > 0:
			return nil, lineError{body.Line, errors.New(`a second document starts here; remove the "---" above`)}
		default:
			top = body
		}
	}
}

func unset(value *yaml.Node) bool { return value.ShortTag() == "!!null" }

// canonical spells a key as the table of settings does.
func canonical(key string) string {
	return strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(strings.TrimSpace(key)))
}

type reader struct {
	settings map[string]setting
	lines    map[string]int // where each key was set
}

func (r *reader) section(prefix string, mapping *yaml.Node) error {
	for pair := range slices.Chunk(mapping.Content, 2) {
		line, key, value := pair[0].Line, prefix+canonical(pair[0].Value), cmp.Or(pair[1].Alias, pair[1])
		if first, seen := r.lines[key]; seen {
			return lineError{line, fmt.Errorf("%s is already set on line %d; keep one of the two", key, first)}
		}
		r.lines[key] = line
		switch set, known := r.settings[key]; {
		case !known && key != "pilots":
			return lineError{line, fmt.Errorf("unknown key %.60q; %s", pair[0].Value, r.suggest(key))}
		case unset(value):
		case known:
			if err := set(value); err != nil {
				if at, ok := errors.AsType[lineError](err); ok {
					line = at.line
				}
				return lineError{line, fmt.Errorf("%s: %w", key, err)}
			}
		case value.Kind != yaml.MappingNode:
			return lineError{line, fmt.Errorf(`%s takes indented keys on the lines below, such as "max: 10"`, key)}
		default:
			if err := r.section(key+".", value); err != nil {
				return err
			}
		}
	}
	return nil
}

// suggest names the key that an unknown one is most like, in whichever section that belongs.
func (r *reader) suggest(unknown string) string {
	leaf := func(key string) string { return key[strings.LastIndex(key, ".")+1:] }
	typed := leaf(unknown)
	cost := func(key string) int {
		d := distance(typed, leaf(key))
		if strings.HasPrefix(typed, leaf(key)) { // as in memory for mem
			return min(d, 2)
		}
		return d
	}
	keys := slices.Sorted(maps.Keys(r.settings))
	best := slices.MinFunc(append(keys, "pilots"), func(a, b string) int { return cost(a) - cost(b) })
	if cost(best) > max(2, len(typed)/4) {
		return "the keys are " + strings.Join(keys, ", ")
	}
	if section, key, nested := strings.Cut(best, "."); nested {
		return fmt.Sprintf("did you mean %q, indented under %q?", key, section)
	} else if typed != unknown {
		return fmt.Sprintf("did you mean %q, not indented?", best)
	}
	return fmt.Sprintf("did you mean %q?", best)
}

// distance counts the letters to add, drop or change to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
