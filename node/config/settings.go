package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// A setting reads one key's value into its field.
type setting func(value *yaml.Node) error

// settings lists every key of the file, bound to the fields of c. A dot separates a section from a key in it.
func (c *Config) settings() map[string]setting {
	return map[string]setting{
		"name":              one(&c.Name, name),
		"lrm":               one(&c.LRM, lrm),
		"listen":            one(&c.Listen, listen),
		"announce":          many(&c.Announce, commas, announce),
		"cpus":              one(&c.CPUs, atLeast(0)),
		"gpus":              one(&c.GPUs, atLeast(0)),
		"mem":               one(&c.MemMB, job.ParseSize),
		"price":             one(&c.Price, money.Parse),
		"gpu_price":         one(&c.GPUPrice, money.Parse),
		"work_dir":          one(&c.WorkDir, folder),
		"guest_dir":         one(&c.GuestDir, absoluteFolder),
		"partitions":        many(&c.Partitions, commas, word),
		"account":           one(&c.Account, word),
		"qos":               one(&c.QOS, word),
		"default_time":      one(&c.DefaultTime, job.ParseTime),
		"default_mem":       one(&c.DefaultMemMB, job.ParseSize),
		"request_mem":       one(&c.RequestMem, yesOrNo),
		"setup":             many(&c.Setup, whole, verbatim),
		"submit_args":       many(&c.SubmitArgs, arguments, verbatim),
		"parallel_env":      one(&c.ParallelEnv, word),
		"lost_after":        one(&c.LostAfter, interval),
		"probe":             one(&c.Probe, verbatim),
		"probe_every":       one(&c.ProbeEvery, interval),
		"cache":             one(&c.CacheMB, job.ParseSize),
		"poll":              one(&c.Poll, interval),
		"resources":         c.setResources,
		"reserve_lead":      one(&c.ReserveLead, interval),
		"reserve_max_time":  one(&c.ReserveMaxTime, job.ParseTime),
		"queues":            c.setQueues,
		"attributes":        c.setAttributes,
		"subcontract":       one(&c.Subcontract, yesOrNo),
		"margin":            one(&c.Margin, margin),
		"users":             c.setUsers,
		"shared_home":       one(&c.SharedHome, absoluteFolder),
		"metrics":           one(&c.Metrics, listen),
		"pilots.max_queued": one(&c.Pilots.MaxQueued, atLeast(1)),
		"pilots.max":        one(&c.Pilots.Max, atLeast(1)),
		"pilots.max_cpus":   one(&c.Pilots.MaxCPUs, atLeast(0)),
		"pilots.max_time":   one(&c.Pilots.MaxTime, job.ParseTime),
		"pilots.idle":       one(&c.Pilots.Idle, interval),
	}
}

// one is a setting of a single value. It goes by the text, not by YAML's types, so that account 0123 stays as written.
func one[T any](field *T, parse func(string) (T, error)) setting {
	return func(value *yaml.Node) (err error) {
		if value.Kind != yaml.ScalarNode {
			return errors.New("this takes a single value; if the text has a colon or a bracket, put it in quotes")
		}
		*field, err = parse(strings.TrimSpace(value.Value))
		return err
	}
}

// many is a setting of a list, or of a single value that split makes a list of.
func many(field *[]string, split func(string) ([]string, error), parse func(string) (string, error)) setting {
	return func(value *yaml.Node) error {
		items := value.Content
		if value.Kind != yaml.SequenceNode {
			var texts []string
			if err := one(&texts, split)(value); err != nil {
				return err
			}
			for _, text := range texts {
				items = append(items, &yaml.Node{Kind: yaml.ScalarNode, Value: text, Line: value.Line})
			}
		}
		for _, item := range items {
			var text string
			if err := one(&text, parse)(cmp.Or(item.Alias, item)); err != nil {
				return lineError{item.Line, err}
			}
			if text != "" {
				*field = append(*field, text)
			}
		}
		return nil
	}
}

func commas(text string) ([]string, error) {
	return strings.Fields(strings.ReplaceAll(text, ",", " ")), nil
}

func whole(text string) ([]string, error) { return []string{text}, nil }

func arguments(text string) ([]string, error) {
	if strings.ContainsAny(text, `"'\`) {
		return nil, errors.New("no shell reads these quotes; write a list, with one argument in each entry")
	}
	return strings.Fields(text), nil
}

func verbatim(text string) (string, error) { return text, nil }

func word(text string) (string, error) {
	if strings.ContainsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		return "", fmt.Errorf("%q must be one word", text)
	}
	return text, nil
}

func name(text string) (string, error) { return text, job.CheckSiteName(text) }

var lrms = []string{"auto", "local", "slurm", "gridengine", "oar", "pbs", "condor", "none"}

func lrm(text string) (string, error) {
	if lower := strings.ToLower(text); slices.Contains(lrms, lower) {
		return lower, nil
	}
	return "", fmt.Errorf("%q is not one of %s", text, strings.Join(lrms, ", "))
}

func listen(text string) (string, error) {
	_, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil && text != "" {
		return "", fmt.Errorf("%q is not HOST:PORT with a port up to 65535, as in 0.0.0.0:7100", text)
	}
	return word(text)
}

func announce(text string) (string, error) {
	host, port, _ := net.SplitHostPort(text)
	if _, err := listen(text); err != nil || host == "" || port == "0" {
		return "", fmt.Errorf("%q is not the HOST:PORT at which other sites reach this one, as in gate.example.org:7100", text)
	}
	return text, nil
}

func atLeast(least int) func(string) (int, error) {
	const most = 10_000_000
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
		}
		return n, nil
	}
}

func yesOrNo(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

// interval is a short time. A bare number is refused: it is minutes in a time limit, and here would mean seconds.
func interval(text string) (time.Duration, error) {
	d, err := job.ParseTime(text)
	if _, notBare := strconv.Atoi(text); err != nil || notBare == nil || d < time.Millisecond {
		return 0, fmt.Errorf("%q is not a time above zero with a unit, as in 30s or 2m", text)
	}
	return d, nil
}

// folder expands ~ and variables, as in $SCRATCH/souk.
func folder(text string) (dir string, err error) {
	if rest, found := strings.CutPrefix(text, "~"); found {
		if rest != "" && rest[0] != '/' {
			return "", fmt.Errorf("%q names an account's home; write its path in full", text)
		}
		text = "${HOME}" + rest
	}
	dir = os.Expand(text, func(variable string) string {
		value := os.Getenv(variable)
		if value == "" {
			err = fmt.Errorf("$%s is not set; set it, or write the path in full", variable)
		}
		return value
	})
	return cmp.Or(dir, defaults().WorkDir), err
}
