package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Check returns an error unless the file could give this value to key.
func Check(key, value string) error {
	set, known := new(Config).settings()[key]
	if !known {
		return fmt.Errorf("%s has no key %q", FileName, key)
	}
	return set(scalar(value))
}

// A Draft is a changed file that is valid, and not yet saved.
type Draft struct {
	// Config is what Load returns after Save.
	Config Config

	home          string
	before, after []byte
	existed       bool
}

// Edit gives values to keys of the top level, in memory.
func Edit(home string, values map[string]string) (*Draft, error) {
	text, existed, err := read(home)
	if err != nil {
		return nil, err
	}
	d := &Draft{home: home, before: text, after: text, existed: existed}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if err := Check(key, values[key]); err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		if d.after, err = withValue(d.after, key, values[key]); err != nil {
			return nil, placed(home, err)
		}
	}
	if d.Config, err = parse(home, d.after); err != nil {
		return nil, err
	}
	return d, nil
}

// Set saves one value.
func Set(home, key, value string) error {
	d, err := Edit(home, map[string]string{key: value})
	if err != nil {
		return err
	}
	return d.Save()
}

// Save replaces the file in one step, if the draft differs from it. The home must exist.
func (d *Draft) Save() error { return replace(d.home, d.after) }

// Undo puts the file back as Edit found it.
func (d *Draft) Undo() error {
	if d.existed {
		return replace(d.home, d.before)
	}
	if err := os.Remove(path(d.home)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func replace(home string, text []byte) error {
	if old, _, err := read(home); err != nil || bytes.Equal(old, text) {
		return err
	}
	return Replace(path(home), text)
}

// Replace writes a file of the home in one step. It keeps a link and the file's mode; a new file is private.
func Replace(target string, text []byte) error {
	if linked, err := filepath.EvalSymlinks(target); err == nil {
		target = linked
	}
	f, err := os.CreateTemp(filepath.Dir(target), "."+filepath.Base(target))
	if err != nil {
		return fmt.Errorf("cannot save %s: %w", target, err)
	}
	defer os.Remove(f.Name())
	if info, err := os.Stat(target); err == nil {
		_ = f.Chmod(info.Mode()) // Otherwise it stays private.
	}
	_, err = f.Write(text)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return fmt.Errorf("cannot save %s: %w", target, err)
	}
	return os.Rename(f.Name(), target)
}

func scalar(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Value: text}
	if unset(n) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

// withValue returns text with key set to value. Encoding the whole file again would keep its comments but lose its
// layout, so that is only for files, such as JSON, in which the key has no lines of its own to swap.
func withValue(text []byte, key, value string) ([]byte, error) {
	top, err := topLevel(text)
	if err != nil {
		return nil, err
	}
	at := 0
	for at < len(top.Content) && canonical(top.Content[at].Value) != key {
		at += 2
	}
	lines := slices.Collect(strings.Lines(string(text)))
	from, to := len(lines), len(lines)
	fresh := scalar(value)
	if at == len(top.Content) {
		top.Content = append(top.Content, scalar(key), fresh)
	} else if old := top.Content[at+1]; old.Kind == yaml.ScalarNode && old.Value == value {
		return text, nil
	} else {
		from, to = top.Content[at].Line-1, lastLine(old)
		fresh.LineComment, top.Content[at+1] = old.LineComment, fresh
	}
	if swapped, ok := swapLines(lines, from, to, top.Content[at].Value, fresh); ok && saysTheSame(swapped, top) {
		return swapped, nil
	}
	return yaml.Marshal(top)
}

func lastLine(n *yaml.Node) int {
	if len(n.Content) > 0 {
		return lastLine(n.Content[len(n.Content)-1])
	}
	return n.Line
}

// swapLines puts one line for key in the place of lines[from:to].
func swapLines(lines []string, from, to int, key string, value *yaml.Node) ([]byte, bool) {
	line, err := yaml.Marshal(&yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{scalar(key), value}})
	if err != nil || to > len(lines) {
		return nil, false
	}
	head := strings.Join(lines[:from], "")
	if head != "" && !strings.HasSuffix(head, "\n") {
		line = append([]byte("\n"), line...)
	}
	if len(lines) > 0 && strings.HasSuffix(lines[0], "\r\n") {
		line = bytes.ReplaceAll(line, []byte("\n"), []byte("\r\n"))
	}
	return []byte(head + string(line) + strings.Join(lines[to:], "")), true
}

func saysTheSame(text []byte, want *yaml.Node) bool {
	got, err := topLevel(text)
	return err == nil && sameNode(got, want)
}

func sameNode(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, sameNode)
}
