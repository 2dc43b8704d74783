package negotiation

import (
	"fmt"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

// Batch is everything that the machines want done. The caller must store the records, in order and all or none, before
// it does any of the rest and before it gives the machines another event. The rest may be lost in a crash.
type Batch struct {
	// Contents are files that the records name. They are stored before those.
	Contents [][]byte
	Records  []Record
	Messages []Envelope
	Fetches  []Fetch
	Commands []Command
	// Reservings are for the batch system, in order. The caller answers each one, once.
	Reservings []Reserving
	// Ended lists the jobs that have just ended.
	Ended []uint64
	// Advised is the advice that is new or has changed its state.
	Advised []advice.Advice
	// Urgent is false while the batch holds only results that nobody is waiting for, and so may wait for more.
	Urgent bool
	// Unstored, which a simulator sets once for all batches, leaves the records out.
	Unstored bool
}

// Record is one change to the store.
type Record struct {
	Key string
	// Value is nil to delete the key, or with Prefix every key that starts with it.
	Value  []byte
	Prefix bool
}

// Envelope is a message and the site that it is for, which may be this one.
type Envelope struct {
	To      string
	Message Message
}

// Fetch asks for a contract's files to be brought from its other party. The caller answers each one, once.
type Fetch struct {
	Site     string
	Contract ContractID
	// Inputs is set when the seller asks, and clear when the buyer asks for results.
	Inputs bool
	// Link, if set, is the key under which a subcontractor passes the contract on.
	Link string
	// Job, if set, is the workflow for which the buyer collects files that were kept, and stands for the contract.
	Job   uint64
	Files []blob.Ref
	// From has other sites to try first for some files.
	From map[blob.Sum][]string
}

// Fetched is how a Fetch ended.
type Fetched struct {
	// Failure is empty if the files are on disk.
	Failure string
	// Missing, if set, lists the files that the other site does not have. All others are on disk.
	Missing []blob.Sum
	Moves   []Move
}

// Move is some bytes that came from a site.
type Move struct {
	From  string
	Bytes int64
	Took  time.Duration
}

// Command is an instruction about one allocation.
type Command struct {
	Tag    work.Tag
	Verb   Verb
	Shape  work.Shape
	Order  work.Order
	Cursor uint64
}

// Verb is the kind of a Command.
type Verb uint8

// The kinds of Command.
const (
	// Start submits an allocation of Shape.
	Start Verb = iota
	// Resume watches an allocation again after a restart, from Cursor on. It may never have been submitted.
	Resume
	// Tell gives the agent Order.
	Tell
	// Stop cancels the allocation.
	Stop
	// Stored says that the agent's events up to Cursor are no longer needed.
	Stored
	// Forget says that nothing of the allocation is needed.
	Forget
)

// Send adds a message.
func (b *Batch) Send(to string, m Message) { b.Messages = append(b.Messages, Envelope{to, m}) }

// Delete adds the removal of a key.
func (b *Batch) Delete(key string) {
	if !b.Unstored {
		b.Records = append(b.Records, Record{Key: key})
	}
}

// DeleteAll adds the removal of every key with a prefix.
func (b *Batch) DeleteAll(prefix string) {
	b.Records = append(b.Records, Record{Key: prefix, Prefix: true})
}

// Put adds a record to a batch.
func Put[T any](b *Batch, key string, value T) {
	if !b.Unstored {
		b.Records = append(b.Records, Record{Key: key, Value: mustEncode(value)})
	}
}

func mustEncode[T any](value T) []byte {
	data, err := codec.Encode(value)
	if err != nil {
		// Only a type that msgpack cannot represent fails, and no input changes the types.
		panic(fmt.Sprintf("encoding a %T: %v", value, err))
	}
	return data
}

// Reader is the records of every batch so far.
type Reader interface {
	Get(key string) (value []byte, found bool, err error)
	// Scan visits the keys with a prefix, in order and starting at from, until visit returns false.
	Scan(prefix, from string, visit func(key string, value []byte) bool) error
	// ScanBack visits the keys with a prefix from the last to the first.
	ScanBack(prefix string, visit func(key string, value []byte) bool) error
}

// Get reads a record. It leaves into alone if there is none.
func Get[T any](r Reader, key string, into *T) (found bool, err error) {
	data, found, err := r.Get(key)
	if err == nil && found {
		err = codec.Decode(data, into)
	}
	if err != nil {
		return false, fmt.Errorf("reading record %s: %w", key, err)
	}
	return found, nil
}

// Load reads the records with a prefix into a map, by the rest of their keys.
func Load[T any](r Reader, prefix string) (map[string]T, error) {
	values := map[string]T{}
	return values, Each(r, prefix, func(key string, value *T) error {
		values[key[len(prefix):]] = *value
		return nil
	})
}

// Each reads the records with a prefix in order, and stops at the first error.
func Each[T any](r Reader, prefix string, visit func(key string, value *T) error) error {
	var failed error
	err := r.Scan(prefix, "", func(key string, data []byte) bool {
		value := new(T)
		if failed = codec.Decode(data, value); failed != nil {
			failed = fmt.Errorf("reading record %s: %w", key, failed)
		} else {
			failed = visit(key, value)
		}
		return failed == nil
	})
	if err != nil {
		return err
	}
	return failed
}
