package negotiation

import (
	"errors"
	"slices"
	"strconv"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/store/codec"
)

// Origin is whose job it is, and where they let it go.
type Origin struct {
	// Site holds the job, in the store that Epoch names. Job is zero in a request for one that does not exist yet.
	Site  string `msgpack:"site"`
	Epoch string `msgpack:"epoch"`
	Job   uint64 `msgpack:"job,omitempty"`
	// User is the account that submitted it, if not that node's own.
	User string `msgpack:"user,omitempty"`
	// Partners is the other owners who may see it, as in job.Wishes, and Resell whether they may pass it to each other.
	Partners []string `msgpack:"partners,omitempty"`
	Resell   bool     `msgpack:"resell,omitempty"`
}

// Submitter is the same for all jobs of one account at one node.
func (o *Origin) Submitter() string { return o.Site + "/" + o.User }

// Key is the same for all requests and contracts of one job, whichever way they came.
func (o *Origin) Key() string { return o.Site + "/" + o.Epoch + "/" + strconv.FormatUint(o.Job, 10) }

// Path is the subcontractors that a job has passed through, in order.
type Path []string

// MaxPath bounds a Path.
const MaxPath = 3

func (o *Origin) sound(path Path) bool {
	long := func(s string) bool { return len(s) > 255 }
	return len(path) <= MaxPath && len(o.Partners) <= 1000 && !slices.ContainsFunc(slices.Concat(path, o.Partners, []string{o.Site, o.Epoch, o.User}), long)
}

// Notary signs as this site, and knows the members' keys.
type Notary interface {
	Sign(body []byte) []byte
	Signed(site string, body, signature []byte) bool
}

// Mandate is the origin's signed word on what a job is. A subcontractor passes the bytes on as they are, so it can
// neither alter the job nor widen where it may go in the origin's name.
type Mandate struct {
	Body      []byte `msgpack:"body"`
	Signature []byte `msgpack:"signature"`
}

// Seal gives terms that are to be subcontracted their mandate.
func (t *Terms) Seal(n Notary) {
	body := mustEncode(t.Brief)
	t.Mandate = &Mandate{body, n.Sign(body)}
}

// Unseal replaces the brief of terms that are subcontracted with the one that their origin signed.
func (t *Terms) Unseal(n Notary) error {
	if t.Route == "" && len(t.Path) == 0 {
		return nil
	}
	var b Brief
	if m := t.Mandate; m == nil || codec.Decode(m.Body, &b) != nil || !n.Signed(b.Origin.Site, m.Body, m.Signature) ||
		!b.sound(t.Path) || !t.Tasks.Within(b.Step.Tasks()) {
		return errors.New("the job does not bear its origin's signature")
	}
	t.Brief = b
	return nil
}

// Brief is what all contracts for a job have in common.
type Brief struct {
	Origin Origin `msgpack:"origin"`
	// Job is the id that users see.
	Job     string   `msgpack:"job"`
	JobName string   `msgpack:"job_name"`
	Step    job.Step `msgpack:"step"`
}

func (b *Brief) sound(path Path) bool {
	return b.Origin.sound(path) && text(b.Job) && text(b.JobName) && b.Step.Check() == nil
}
