package workflow

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/market/job"
)

// options has the job flags by their names and by sbatch's.
var options = func() map[string]*job.Option {
	byName := map[string]*job.Option{}
	for _, o := range job.Options() {
		if byName[o.Name] = &o; o.Alias != "" {
			byName[o.Alias] = &o
		}
	}
	return byName
}()

// The keys that are not job flags.
var (
	topKeys  = []string{"steps", "parameters"}
	stepKeys = []string{"run", "needs", "use", "with", "steps"}
	needKeys = []string{"step", "each", "when", "files", "as"}
)

// option finds the job flag of a key. The key is none of own, the others that may stand there.
func option(e entry, own []string) (*job.Option, error) {
	if o := options[e.key]; o != nil {
		return o, nil
	}
	var advice string
	switch {
	case slices.Contains(stepKeys, e.key):
		advice = "it belongs in a step, under steps"
	case slices.Contains(topKeys, e.key):
		advice = "it belongs at the top of the file"
	case slices.Contains(needKeys, e.key):
		advice = "it belongs in a need, as in needs: [{step: align, each: true, when: done}]"
	default:
		advice = suggest(e.key, slices.Values(slices.AppendSeq(slices.Clone(own), maps.Keys(options))),
			"the keys here are "+strings.Join(own, ", ")+" and the long flags of 'souk run --help'")
	}
	return nil, errUnknownKey(e, advice)
}

func errUnknownKey(e entry, advice string) error {
	return e.at.wrap(fmt.Errorf("unknown key %.80q; %s", e.key, advice))
}

// keys turns an entry into the uses of a flag.
func (s *scope) keys(e entry, o *job.Option, depth uint8) (keys []job.Key, err error) {
	add := func(at place, value string) {
		setting := job.Setting{Name: o.Name, Value: value, Where: at.String() + ": " + e.key}
		keys = append(keys, job.Key{Setting: setting, Dir: s.dir, Depth: depth})
	}
	kind := e.value.Kind
	switch {
	case o.Arg == "" && (!o.List || isSwitchWord(e.value)):
		var on bool
		on, err = s.switchedOn(e)
		add(e.at, strconv.FormatBool(on))
		return keys, err
	case o.Name == "fetch" && kind == yaml.SequenceNode && len(e.value.Content) == 0:
		add(e.at, "none")
	case kind == yaml.MappingNode && strings.Contains(o.Arg, "="):
		err = s.eachPair(e, add)
	case o.Repeat || o.List:
		err = s.eachItem(e, func(item entry) error {
			text, err := s.text(item)
			add(item.at, text)
			return err
		})
	default:
		var text string
		text, err = s.text(e)
		add(e.at, text)
	}
	if err != nil || !o.List {
		return keys, err
	}
	var items []string
	for _, k := range keys {
		items = append(items, k.Value)
	}
	value := strings.Join(items, ",")
	if value == "" {
		return nil, e.wrap(errors.New("the value is empty; give one, or leave the key out"))
	}
	keys = nil
	add(e.at, value)
	return keys, nil
}

func isSwitchWord(n *yaml.Node) bool {
	_, ok := switchWords[strings.ToLower(n.Value)]
	return ok
}

// eachPair writes a mapping's entries as KEY=VALUE, or as KEY alone if there is no value.
func (s *scope) eachPair(e entry, add func(place, string)) error {
	pairs, err := s.mapping(e, asTyped)
	if err != nil {
		return err
	}
	for _, pair := range pairs {
		value, err := s.text(pair)
		switch {
		case err != nil:
			return err
		case isEmpty(pair.value):
			add(pair.at, pair.key)
		default:
			add(pair.at, pair.key+"="+value)
		}
	}
	return nil
}

func weigh(keys []job.Key) (work int) {
	for _, k := range keys {
		work += nodeWork + len(k.Value)
	}
	return work
}
