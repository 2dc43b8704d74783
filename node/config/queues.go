package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/negotiation/queue"
)

// Queue is one of the site's named queues.
type Queue = queue.Named

var queueName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,31}$`)

func (c *Config) setQueues(mapping *yaml.Node) error {
	if mapping.Kind != yaml.MappingNode {
		return errors.New(`this takes indented names on the lines below, such as "urgent: {priority: 10}"`)
	}
	return eachEntry(mapping, strings.ToLower, func(name string, keys *yaml.Node) error {
		q, err := readQueue(name, keys)
		if c.Queues = append(c.Queues, q); len(c.Queues) > queue.MaxNamed {
			return fmt.Errorf("a site may have %d queues; drop some", queue.MaxNamed)
		}
		return err
	})
}

func readQueue(name string, keys *yaml.Node) (Queue, error) {
	q := Queue{Name: name}
	r := reader{lines: map[string]int{}, settings: map[string]setting{
		"priority":     one(&q.Priority, priority),
		"default":      one(&q.Default, yesOrNo),
		"best_effort":  one(&q.BestEffort, yesOrNo),
		"admit":        one(&q.Admit, admission),
		"reason":       one(&q.Reason, func(text string) (string, error) { return strings.Join(strings.Fields(text), " "), nil }),
		"max_time":     one(&q.MaxTime, job.ParseTime),
		"max_cpus":     one(&q.MaxCPUs, atLeast(1)),
		"default_time": one(&q.DefaultTime, job.ParseTime),
		"default_mem":  one(&q.DefaultMemMB, job.ParseSize),
		"partition":    one(&q.Partition, word),
		"account":      one(&q.Account, word),
		"qos":          one(&q.QOS, word),
		"constraint":   one(&q.Constraint, word),
	}}
	switch {
	case !queueName.MatchString(name):
		return q, errors.New("a queue's name is up to 32 letters, digits and . _ -, with a letter or digit first")
	case r.settings[canonical(name)] != nil && keys.Kind == yaml.ScalarNode && !unset(keys):
		return q, errors.New("this is a key of a queue; indent it under the queue's name")
	case keys.Kind != yaml.MappingNode && !unset(keys):
		return q, errors.New(`a queue takes nothing, or indented keys such as "priority: 10"`)
	}
	err := eachEntry(keys, canonical, func(key string, value *yaml.Node) error {
		switch set := r.settings[canonical(key)]; {
		case set == nil:
			return fmt.Errorf("unknown key; %s", r.suggest(canonical(key)))
		case unset(value):
			return nil
		default:
			return set(value)
		}
	})
	switch {
	case err != nil:
	case q.MaxTime > 0 && q.DefaultTime > q.MaxTime:
		err = errors.New("its default_time is above its max_time")
	case q.Reason != "" && q.Admit == "":
		err = errors.New("it has a reason, and no admit rule that could give it")
	}
	return q, err
}

func priority(text string) (int, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number, as in 10 or -5", text)
	}
	return int(n), nil
}

func admission(text string) (string, error) {
	_, err := policy.ParseAdmission(text)
	return text, err
}

var negatedRule = regexp.MustCompile(`(?im)^[^#\n]*\badmit\s*:\s+!`)

// checkNegation refuses a rule that starts with a bare "!". YAML takes that for a tag and drops it without a trace, which
// would turn the rule into its opposite.
func checkNegation(text []byte) error {
	if at := negatedRule.FindIndex(text); at != nil {
		return lineError{1 + bytes.Count(text[:at[1]], []byte("\n")), errors.New("YAML would drop the ! of this rule; put the rule in single quotes")}
	}
	return nil
}
