package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// A lineError places an error in the file.
type lineError struct {
	line int
	error
}

// within says which key an error concerns. The line is the key's, unless the error has a closer one.
func within(line int, key string, err error) error {
	if at, ok := errors.AsType[lineError](err); ok {
		line = at.line
	}
	return lineError{line, fmt.Errorf("%s: %w", key, err)}
}

func parse(home string, text []byte) (Config, error) {
	c := defaults()
	top, err := topLevel(text)
	if err = cmp.Or(checkNegation(text), err); err == nil {
		r := &reader{settings: c.settings(), lines: map[string]int{}}
		maps.Copy(r.settings, c.Notify.settings())
		if err = r.section("", top); err == nil && c.Notify.check() != nil {
			err = within(r.lines["notify"], "notify", c.Notify.check())
		}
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
	return fmt.Errorf("%s: %s; it must be YAML, saved as UTF-8", path(home), strings.TrimPrefix(err.Error(), "yaml: "))
}

var yamlPlace = regexp.MustCompile(`^yaml: (line \d+: )?`)

// topLevel returns the file's mapping, which is empty if the file says nothing.
func topLevel(text []byte) (*yaml.Node, error) {
	top, err := decode(text)
	if err != nil && strings.Contains(err.Error(), "UTF-8") {
		line := 1 + slices.IndexFunc(bytes.Split(text, []byte("\n")), func(line []byte) bool { return !utf8.Valid(line) })
		if line > 0 {
			return nil, lineError{line, errors.New("this line is in another encoding; save the file as UTF-8")}
		}
	}
	if _, hasLine := errors.AsType[lineError](err); err == nil || hasLine || !utf8.Valid(text) {
		return top, err
	}
	return nil, lineError{faultyLine(text), fmt.Errorf("%s; check the quotes and brackets, and use plain spaces, not tabs or no-break spaces",
		yamlPlace.ReplaceAllString(err.Error(), ""))}
}

// faultyLine returns the fewest lines that fail as the whole text does. The library's own number is that of the
// enclosing value, and for some errors counts from zero. It takes line zero for none, hence the blank line in front.
func faultyLine(text []byte) int {
	lines := slices.Collect(strings.Lines("\n" + strings.TrimPrefix(string(text), "\ufeff")))
	failure := func(n int) string {
		_, err := decode([]byte(strings.Join(lines[:n+1], "")))
		return fmt.Sprint(err)
	}
	whole := failure(len(lines) - 1)
	return sort.Search(len(lines)-1, func(n int) bool { return failure(n) == whole })
}

func decode(text []byte) (*yaml.Node, error) {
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
		case !known && key != "pilots" && key != "notify":
			return lineError{line, fmt.Errorf("unknown key %.60q; %s", pair[0].Value, r.suggest(key))}
		case unset(value):
		case known:
			if err := set(value); err != nil {
				return within(line, key, err)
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
	best := slices.MinFunc(append(keys, "pilots", "notify"), func(a, b string) int { return cost(a) - cost(b) })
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
