package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/market/money"
)

// eachEntry visits a mapping. It refuses two keys that fold to the same, and places any error at its key.
func eachEntry(mapping *yaml.Node, fold func(string) string, visit func(key string, value *yaml.Node) error) error {
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, line := pair[0].Value, pair[0].Line
		if first, seen := lines[fold(key)]; seen {
			return lineError{line, fmt.Errorf("%.60q is already set on line %d; keep one of the two", key, first)}
		}
		lines[fold(key)] = line
		if err := visit(key, cmp.Or(pair[1].Alias, pair[1])); err != nil {
			return within(line, fmt.Sprintf("%.60q", key), err)
		}
	}
	return nil
}

var attributeName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,63}$`)

func (c *Config) setAttributes(mapping *yaml.Node) error {
	if mapping.Kind != yaml.MappingNode {
		return errors.New(`this takes indented names on the lines below, such as "ssd: true"`)
	}
	values := map[string]classad.Value{}
	err := eachEntry(mapping, strings.ToLower, func(name string, value *yaml.Node) (err error) {
		if !attributeName.MatchString(name) {
			return errors.New("an expression could not name it; use up to 64 letters, digits and underscores, with no digit first")
		}
		values[name], err = attribute(value)
		return err
	})
	if err != nil || len(values) == 0 {
		return err
	}
	if c.Attributes = classad.NewAd(values).String(); len(c.Attributes) > availability.MaxAttributes {
		return fmt.Errorf("they take %d bytes, and a report has room for %d; drop some", len(c.Attributes), availability.MaxAttributes)
	}
	return nil
}

func attribute(value *yaml.Node) (classad.Value, error) {
	if value.Kind != yaml.SequenceNode {
		return constant(value)
	}
	if len(value.Content) > availability.MaxAttributes {
		return classad.Value{}, errors.New("the list is too long for a report; shorten it")
	}
	items := make([]classad.Value, len(value.Content))
	for i, item := range value.Content {
		var err error
		if items[i], err = constant(cmp.Or(item.Alias, item)); err != nil {
			return classad.Value{}, err
		}
	}
	return classad.List(items...), nil
}

// number leaves out YAML's octal and hexadecimal, so that room 0123 stays as written.
var number = regexp.MustCompile(`^[-+]?(0|[1-9]\d*)?(\.\d*)?([eE][-+]?\d+)?$`)

func constant(value *yaml.Node) (classad.Value, error) {
	text := value.Value
	switch {
	case value.Kind != yaml.ScalarNode || unset(value) || len(text) > availability.MaxAttributes:
		return classad.Value{}, errors.New("give a number, true or false, a short text, or a list of those")
	case value.Style != 0:
		return classad.String(text), nil
	case number.MatchString(text):
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && n > math.MinInt64 {
			return classad.Int(n), nil
		} else if f, err := strconv.ParseFloat(text, 64); err == nil {
			return classad.Real(f), nil
		}
	}
	if b, err := yesOrNo(text); err == nil {
		return classad.Bool(b), nil
	}
	return classad.String(text), nil
}

// margin refuses a bare number above 1, which is far more likely a percentage that lacks its sign.
func margin(text string) (money.Amount, error) {
	digits, percent := strings.CutSuffix(text, "%")
	share, err := money.Parse(digits)
	if percent {
		share = share.Share(1, 100)
	}
	if err != nil || share > 10*money.Credit || !percent && share > money.Credit {
		return 0, fmt.Errorf("%q is not a margin; write a percentage up to 1000%%, as in 10%%, or a fraction up to 1, as in 0.1", text)
	}
	return share, nil
}

func absoluteFolder(text string) (string, error) {
	dir, err := folder(text)
	if err == nil && !filepath.IsAbs(dir) {
		err = fmt.Errorf("%q is not an absolute path; start it with /", text)
	}
	return filepath.Clean(dir), err
}

// Compiling all of Unicode's letters would slow every start of the program.
var accountName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\pL\d_][\pL\d_.@+$-]{0,127}$`) })

func localAccount(text string) (string, error) {
	if !accountName().MatchString(text) {
		return "", fmt.Errorf("%.60q cannot name an account", text)
	}
	return text, nil
}

func (c *Config) setUsers(value *yaml.Node) error {
	c.Users = map[string]User{}
	if value.Kind == yaml.MappingNode {
		return eachEntry(value, strings.TrimSpace, c.addUser)
	}
	var accounts []string
	err := many(&accounts, commas, localAccount)(value)
	for _, account := range accounts {
		c.Users[account] = User{RunAs: account}
	}
	return err
}

func (c *Config) addUser(account string, terms *yaml.Node) error {
	if _, err := localAccount(account); err != nil {
		return err
	}
	if terms.Kind != yaml.MappingNode && !unset(terms) {
		return errors.New(`an account takes nothing, or keys as in "{run_as: grid, budget: 100}"`)
	}
	user := User{RunAs: account}
	err := eachEntry(terms, canonical, func(key string, value *yaml.Node) error {
		switch canonical(key) {
		case "run_as":
			return one(&user.RunAs, localAccount)(value)
		case "budget":
			user.Budget = new(money.Amount)
			return one(user.Budget, money.Parse)(value)
		}
		return errors.New("unknown key; the keys of an account are run_as and budget")
	})
	c.Users[account] = user
	return err
}
