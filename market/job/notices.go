package job

import (
	"fmt"
	"net/mail"
	"slices"
	"strings"
)

// Event is something about a job that its user can be told of.
type Event string

// The events. OnEnd is any end, and OnFail one that is neither a success nor the user's own doing. Never, alone, keeps the
// site's default from applying.
const (
	OnBegin  Event = "begin"
	OnEnd    Event = "end"
	OnFail   Event = "fail"
	OnAdvice Event = "advice"
	Never    Event = "none"
)

var allEvents = []Event{OnBegin, OnEnd, OnFail, OnAdvice}

// Notices is what a job's user wants to be told. It stays at the site that holds the job, which fills in its defaults.
type Notices struct {
	Events []Event `msgpack:"events,omitempty" json:"events,omitempty"`
	Mail   string  `msgpack:"mail,omitempty" json:"mail,omitempty"`
}

// Wants reports whether an event is among them.
func (n Notices) Wants(e Event) bool { return slices.Contains(n.Events, e) }

// Silent reports whether no event is.
func (n Notices) Silent() bool { return !slices.ContainsFunc(allEvents, n.Wants) }

func (n Notices) check() error {
	if len(n.Events) > len(allEvents) {
		return fmt.Errorf("there are only %d events", len(allEvents))
	}
	for _, e := range n.Events {
		if e != Never && !slices.Contains(allEvents, e) {
			return errUnknownEvent(string(e))
		}
	}
	return ifSet(n.Mail, CheckAddress)
}

func errUnknownEvent(word string) error {
	return fmt.Errorf("%.40q is not an event; write begin, end, fail or advice, with commas between them, or all or none", word)
}

// ParseEvents reads a list with commas.
func ParseEvents(text string) ([]Event, error) {
	events, unknown := parseEvents(text)
	if len(unknown) > 0 {
		return nil, errUnknownEvent(unknown[0])
	}
	return events, nil
}

func parseEvents(text string) (events []Event, unknown []string) {
	for word := range strings.SplitSeq(text, ",") {
		switch e := Event(strings.ToLower(strings.TrimSpace(word))); {
		case e == "all":
			events = append(events, allEvents...)
		case slices.Contains(allEvents, e):
			events = append(events, e)
		case e != Never:
			unknown = append(unknown, word)
		}
	}
	if slices.Sort(events); len(events) == 0 {
		events = []Event{Never}
	}
	return slices.Compact(events), unknown
}

// CheckAddress refuses all but one bare mail address, which is safe in a header.
func CheckAddress(text string) error {
	const longest = 254
	if parsed, err := mail.ParseAddress(text); err != nil || parsed.Address != text || len(text) > longest {
		return fmt.Errorf("%.80q is not one mail address, as in ann@example.org", text)
	}
	return nil
}

// On a #SBATCH line, what Souk cannot mail does not stop a script that sbatch would run.
func setNotify(r *request, u use) (err error) {
	if u.layer != sbatchLine {
		r.draft.Spec.Notices.Events, err = ParseEvents(u.value)
		return err
	}
	// sbatch adds up its lines.
	words := u.value
	for _, e := range r.draft.Spec.Notices.Events {
		words += "," + string(e)
	}
	var unknown []string
	if r.draft.Spec.Notices.Events, unknown = parseEvents(words); len(unknown) > 0 {
		r.ignore(u, fmt.Sprintf("Souk sends no mail for %.80q", strings.Join(unknown, ",")))
	}
	return nil
}

func setMailUser(r *request, u use) error {
	n, err := &r.draft.Spec.Notices, CheckAddress(u.value)
	switch {
	case u.layer != sbatchLine:
	case err != nil:
		r.ignore(u, "no mail can go there: "+err.Error())
		return nil
	case n.Events == nil:
		// To sbatch an address alone asks for nothing.
		n.Events = []Event{Never}
	}
	n.Mail = u.value
	return err
}
