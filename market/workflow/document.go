package workflow

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/market/job"
)

const (
	// maxWork bounds what a workflow comes to once aliases, components, parameters and defaults have been written out. A
	// node of YAML counts as nodeWork besides its bytes.
	maxWork  = 512 << 20
	nodeWork = 64
	// maxDepth bounds how deep components, subgraphs and YAML's merges lie in each other.
	maxDepth = 32
)

// document is a parsed file. Its values are read from the nodes as typed, so YAML's numbers and booleans play no part.
type document struct {
	root *yaml.Node
	// lines is kept only if a value may start with a bare "!", which YAML drops without a trace.
	lines [][]byte
}

var syntaxError = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func parse(file string, data []byte) (*document, error) {
	data, err := job.DecodeText(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	var first, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err = decoder.Decode(&first); err == nil {
		err = decoder.Decode(&second)
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, explainSyntax(file, data, err)
	case len(first.Content) == 0:
		return nil, place{file, 1}.wrap(errors.New("the file is empty; a workflow needs steps"))
	case len(second.Content) > 0 && !isEmpty(second.Content[0]):
		return nil, place{file, second.Line}.wrap(errors.New("a second YAML document starts here; keep one workflow in a file"))
	}
	d := &document{root: first.Content[0]}
	if bytes.Contains(data, []byte(" ! ")) {
		d.lines = bytes.Split(data, []byte("\n"))
	}
	return d, nil
}

func explainSyntax(file string, data []byte, err error) error {
	at, cause := place{file, 1}, err.Error()
	if m := syntaxError.FindStringSubmatch(cause); m != nil {
		at.line, _ = strconv.Atoi(cmp.Or(m[1], "1"))
		cause = cause[len(m[0]):]
	}
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if fault := hiddenFault(line, number >= at.line-1 && number <= at.line+1); fault != "" {
			return place{file, number}.wrap(errors.New(fault))
		}
	}
	if rest, ok := strings.CutPrefix(cause, "unknown anchor '"); ok {
		anchor, _, _ := strings.Cut(rest, "'")
		before, _, _ := bytes.Cut(data, []byte("*"+anchor))
		at.line = bytes.Count(before, []byte("\n")) + 1
	}
	return at.wrap(fmt.Errorf(`this is not valid YAML (%.200s); indent with spaces, and quote a value that holds ": " or starts with a sign such as * or {`, cause))
}

// hiddenFault names what the parser reports with no line, or in words that do not help. Some of it is allowed in a script, and
// so counts only near the place at which the parser stopped.
func hiddenFault(line []byte, near bool) string {
	switch {
	case !utf8.Valid(line):
		return "this line is not UTF-8; save the file as UTF-8"
	case bytes.ContainsFunc(line, func(c rune) bool { return unicode.IsControl(c) && !unicode.IsSpace(c) }):
		return "this line holds a control character; remove it"
	case near && line[0] == '\t':
		return "this line is indented with a tab, which YAML forbids; indent with spaces"
	case near && bytes.ContainsRune(line, '\u00a0'):
		return "this line holds a no-break space, as text from a web page may; type a plain space in its place"
	case near && bytes.HasPrefix(line, []byte("```")):
		return "this line is a fence of Markdown, not YAML; remove it"
	}
	return ""
}

func isEmpty(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Value == "" && n.Style == 0 }

// scope is one use of a file, with the values of its parameters.
type scope struct {
	*document
	// file is as errors name it, and path is absolute.
	file, path, dir string
	values          map[string]string
	// user is the scope that has this one as a component.
	user *scope
	// work is what is left of maxWork, for all scopes together.
	work *int
}

func (s *scope) at(n *yaml.Node) place { return place{s.file, n.Line} }

func (s *scope) spend(at place, work int) error {
	if *s.work -= work; *s.work < 0 {
		return at.wrap(fmt.Errorf("with its aliases, components and defaults written out, the workflow is over %d MiB; make arrays of the steps that are alike", maxWork>>20))
	}
	return nil
}

// visit follows an alias, and counts the node.
func (s *scope) visit(n *yaml.Node) (*yaml.Node, error) {
	at := s.at(n)
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str" || n.Kind == yaml.ScalarNode && s.startsWithBang(n) {
		return nil, at.wrap(errors.New("YAML takes a leading ! for a tag; quote the value"))
	}
	return n, s.spend(at, nodeWork+len(n.Value))
}

func (d *document) startsWithBang(n *yaml.Node) bool {
	if n.Line < 1 || n.Line > len(d.lines) || n.Column > 200 {
		return false
	}
	line := d.lines[n.Line-1]
	for range n.Column - 1 {
		_, size := utf8.DecodeRune(line)
		line = line[size:]
	}
	return bytes.HasPrefix(line, []byte("! "))
}

// entry is a key of a mapping and its value, which has been visited.
type entry struct {
	key   string
	at    place
	value *yaml.Node
}

func (e entry) wrap(err error) error { return fmt.Errorf("%s: %.80s: %w", e.at, printable(e.key), err) }

func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if !unicode.IsGraphic(c) {
			return unicode.ReplacementChar
		}
		return c
	}, text)
}

// keyword spells one of the format's own keys, and asTyped one that the user chose.
func keyword(key string) string { return strings.ReplaceAll(strings.ToLower(key), "_", "-") }
func asTyped(key string) string { return key }

// mapping returns the entries of e's value in order, and then those that it merges in with "<<".
func (s *scope) mapping(e entry, spell func(string) string) ([]entry, error) {
	return s.merged(e, spell, 0)
}

func (s *scope) merged(e entry, spell func(string) string, depth int) ([]entry, error) {
	switch {
	case isEmpty(e.value):
		return nil, nil
	case e.value.Kind != yaml.MappingNode:
		return nil, e.wrap(errors.New(`it must hold lines of "key: value", indented below it`))
	case depth > maxDepth:
		return nil, e.wrap(fmt.Errorf("merges lie more than %d deep, or go round in a circle", maxDepth))
	}
	var others []entry
	entries := make([]entry, 0, len(e.value.Content)/2)
	lines := make(map[string]int)
	for pair := range slices.Chunk(e.value.Content, 2) {
		key, errKey := s.visit(pair[0])
		value, errValue := s.visit(pair[1])
		if err := cmp.Or(errKey, errValue); err != nil {
			return nil, err
		}
		own := entry{spell(key.Value), s.at(pair[0]), value}
		if key.Kind != yaml.ScalarNode {
			return nil, own.at.wrap(errors.New("a key must be a word; quote a value that starts with {"))
		}
		if first, twice := lines[own.key]; twice {
			return nil, own.wrap(fmt.Errorf("it is already on line %d; keep one of the two", first))
		}
		lines[own.key] = own.at.line
		if key.Tag != "!!merge" {
			entries = append(entries, own)
			continue
		}
		err := s.eachItem(own, func(item entry) error {
			more, err := s.merged(item, spell, depth+1)
			others = append(others, more...)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	for _, other := range others {
		if _, taken := lines[other.key]; !taken {
			entries, lines[other.key] = append(entries, other), other.at.line
		}
	}
	return entries, nil
}

// eachItem calls do with each item of a list, or with a value that stands alone.
func (s *scope) eachItem(e entry, do func(item entry) error) error {
	if e.value.Kind != yaml.SequenceNode {
		return do(e)
	}
	for _, item := range e.value.Content {
		value, err := s.visit(item)
		if err != nil {
			return err
		}
		if err := do(entry{e.key, s.at(item), value}); err != nil {
			return err
		}
	}
	return nil
}

// texts reads a list of single values, or one alone.
func (s *scope) texts(e entry) (texts []string, err error) {
	err = s.eachItem(e, func(item entry) error {
		text, err := s.text(item)
		texts = append(texts, text)
		return err
	})
	return texts, err
}

var switchWords = map[string]bool{"true": true, "yes": true, "on": true, "1": true, "false": false, "no": false, "off": false, "0": false}

func (s *scope) switchedOn(e entry) (bool, error) {
	text, err := s.text(e)
	on, ok := switchWords[strings.ToLower(text)]
	if err == nil && !ok {
		err = e.wrap(fmt.Errorf("%.80q is neither true nor false", text))
	}
	return on, err
}
