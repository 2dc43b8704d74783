package config

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestQueuesKeepTheirOrder(t *testing.T) {
	c, err := Load(homeWith(t, `queues:
  urgent:
    Priority: +10
    admit: '!partner && user == "ann"'
    reason: >
      it is
      Ann's
    max-time: 1h
    max_cpus: 8
    qos: high
  default:
  idle: {best_effort: yes, default: true, priority: -1, default_time: 10m, default_mem: 1G, partition: p, account: 0123, constraint: avx}
`))
	want := []Queue{
		{Name: "urgent", Priority: 10, Admit: `!partner && user == "ann"`, Reason: "it is Ann's", MaxTime: time.Hour, MaxCPUs: 8, QOS: "high"},
		{Name: "default"},
		{Name: "idle", BestEffort: true, Default: true, Priority: -1, DefaultTime: 10 * time.Minute, DefaultMemMB: 1024, Partition: "p", Account: "0123", Constraint: "avx"},
	}
	if err != nil || !reflect.DeepEqual(c.Queues, want) {
		t.Errorf("%+v, %v", c.Queues, err)
	}
}

func TestMistakesInQueuesNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		" [a, b]":                                  ":1: queues: this takes indented names",
		"\n  a:\n    priorty: 1":                   `:3: queues: "a": "priorty": unknown key; did you mean "priority"?`,
		"\n  a:\n  priority: 1":                    ":3: queues: \"priority\": this is a key of a queue; indent it",
		"\n  a: 5":                                 "indented keys",
		"\n  a:\n  A:":                             ":3: queues: \"A\" is already set on line 2",
		"\n  a b:":                                 "a queue's name",
		"\n  a: {priority: high}":                  "not a whole number",
		"\n  a:\n    admit: tasks <":               ":3: ",
		"\n  a:\n    admit: !partner":              "single quotes",
		"\n  a:\n    admit: ! partner":             "single quotes",
		"\n  a:\n    admit: !partner || tasks < 5": ":3: ",
		"\n  a: {reason: no}":                      "no admit rule",
		"\n  a: {default_time: 2h, max_time: 1h}":  "above its max_time",
		" {a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q}":     "may have 16 queues",
	} {
		if _, err := Load(homeWith(t, "queues:"+text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
}
