package gridengine

import (
	"context"
	"encoding/xml"
	"strings"
	"unicode"

	"github.com/souk/souk/lrm/command"
)

// listing is the output of qstat. With -f the running jobs are under their queue instances.
type listing struct {
	XMLName   xml.Name   `xml:"job_info"`
	Instances []instance `xml:"queue_info>Queue-List"`
	Running   []job      `xml:"queue_info>job_list"`
	Waiting   []job      `xml:"job_info>job_list"`
}

// instance is a queue on one host.
type instance struct {
	Name      string  `xml:"name"`
	Type      string  `xml:"qtype"`
	State     string  `xml:"state"`
	Used      int32   `xml:"slots_used"`
	Reserved  int32   `xml:"slots_resv"`
	Total     int32   `xml:"slots_total"`
	Resources amounts `xml:"resource"`
	Jobs      []job   `xml:"job_list"`
}

type job struct {
	ID    string `xml:"JB_job_number"`
	Name  string `xml:"JB_name"`
	State string `xml:"state"`
	Start string `xml:"JAT_start_time"`
	// Slots of a running job are those in one instance.
	Slots  int32    `xml:"slots"`
	Tasks  string   `xml:"tasks"`
	Queues []string `xml:"hard_req_queue"`
	Wants  amounts  `xml:"hard_request"`
}

type amount struct {
	Name string `xml:"name,attr"`
	// Source is "hc" for what is left of a host's stock.
	Source string `xml:"type,attr"`
	Value  string `xml:",chardata"`
}

type amounts []amount

func (all amounts) get(name string) amount {
	for _, a := range all {
		if a.Name == name {
			return a
		}
	}
	return amount{}
}

// ask runs a command that can print XML.
func ask[T listing | reservations](ctx context.Context, d *Driver, name string, args ...string) (T, error) {
	out, err := d.utc.Ask(ctx, name, append(args, "-xml")...)
	if err != nil {
		return *new(T), err
	}
	return read[T](name, out)
}

func read[T listing | reservations](name, out string) (T, error) {
	// Some releases pass on what XML forbids, and one user's job must not hide the rest.
	text := strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, out[max(strings.Index(out, "<?xml"), 0):])
	decoder := xml.NewDecoder(strings.NewReader(text))
	decoder.Strict = false
	var value T
	if err := decoder.Decode(&value); err != nil {
		return *new(T), command.Unreadable(name, out)
	}
	return value, nil
}
