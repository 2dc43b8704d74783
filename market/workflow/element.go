package workflow

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/souk/souk/market/job"
)

// element is a piece of an XML file. It remembers whether it was looked at, so that the rest can be named.
type element struct {
	xml.StartElement
	at       place
	text     []byte
	children []*element
	used     bool
}

// parseXML returns the root element. Package xml expands no entity but the standard five, and reads no other file.
func parseXML(file string, data []byte) (*element, error) {
	data, err := job.DecodeText(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	decoder := xml.NewDecoder(bytes.NewReader(data))
	decoder.CharsetReader = func(charset string, in io.Reader) (io.Reader, error) {
		// DecodeText has undone UTF-16, and an editor that converts a file leaves its first line alone.
		if utf8.Valid(data) {
			return in, nil
		}
		encoding, err := htmlindex.Get(charset)
		if err != nil {
			return nil, err
		}
		return encoding.NewDecoder().Reader(in), nil
	}
	open := []*element{{}}
	for {
		line, _ := decoder.InputPos()
		at, inside := place{file, line}, open[len(open)-1]
		token, err := decoder.Token()
		switch {
		case errors.Is(err, io.EOF) && len(inside.children) == 1:
			return inside.children[0], nil
		case errors.Is(err, io.EOF):
			return nil, at.wrap(errors.New("the file must hold exactly one JobDefinition"))
		case err != nil:
			at.line, _ = decoder.InputPos()
			return nil, at.wrap(fmt.Errorf("this is not well-formed XML: %s", printable(err.Error())))
		case len(open) > maxDepth:
			return nil, at.wrap(fmt.Errorf("elements lie more than %d deep", maxDepth))
		}
		switch t := token.(type) {
		case xml.StartElement:
			e := &element{StartElement: t, at: at}
			inside.children, open = append(inside.children, e), append(open, e)
		case xml.EndElement:
			open = open[:len(open)-1]
		case xml.CharData:
			inside.text = append(inside.text, t...)
		}
	}
}

// all returns the children of a name, in JSDL's namespaces or in none. The element may be nil.
func (e *element) all(name string) (found []*element) {
	if e == nil {
		return nil
	}
	for _, c := range e.children {
		if space := c.Name.Space; c.Name.Local == name && (!strings.Contains(space, ":") || strings.Contains(space, "gf.org/jsdl/")) {
			found = append(found, c)
		}
	}
	return found
}

// use is all for children that have an effect.
func (e *element) use(name string) []*element {
	found := e.all(name)
	for _, c := range found {
		c.used = true
	}
	return found
}

// first uses the first child of a name, and returns it or nil.
func (e *element) first(name string) *element {
	found := e.all(name)
	if len(found) == 0 {
		return nil
	}
	found[0].used = true
	return found[0]
}

func (e *element) value() string {
	if e == nil {
		return ""
	}
	return strings.TrimSpace(string(e.text))
}

func (e *element) attribute(name string) string {
	if i := slices.IndexFunc(e.Attr, func(a xml.Attr) bool { return a.Name.Local == name }); i >= 0 {
		return e.Attr[i].Value
	}
	return ""
}

func (e *element) where() string { return fmt.Sprintf("%s: %.80s", e.at, e.Name.Local) }

func (e *element) wrap(err error) error { return fmt.Errorf("%s: %w", e.where(), err) }

// unused lists the outermost elements that nothing has looked at.
func (e *element) unused() (rest []*element) {
	for _, c := range e.children {
		if c.used {
			rest = append(rest, c.unused()...)
		} else {
			rest = append(rest, c)
		}
	}
	return rest
}
