package command

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Value is a JSON scalar as text. Whether a batch system quotes a number depends on its release and its database.
type Value string

// UnmarshalJSON implements json.Unmarshaler. Null gives the empty text.
func (v *Value) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || data[0] == 'n' {
		return json.Unmarshal(data, (*string)(v))
	}
	*v = Value(data)
	return nil
}

// Int reads the value as Number does.
func (v Value) Int() int { return Number(string(v)) }

// Time reads the value as seconds since 1970.
func (v Value) Time() time.Time {
	seconds, _ := strconv.ParseInt(string(v), 10, 64)
	return time.Unix(seconds, 0)
}

var jsonStart = regexp.MustCompile(`(?m)^(\{|\[\s*[{\]])`)

// ReadJSON decodes what a command printed after any banner. No output gives the zero value: that is how OAR and
// HTCondor show an empty list.
func ReadJSON[T any](name, out string) (T, error) {
	var value, zero T
	if strings.TrimSpace(out) == "" {
		return zero, nil
	}
	at := jsonStart.FindStringIndex(out)
	if at == nil || json.Unmarshal([]byte(out[at[0]:]), &value) != nil {
		return zero, Unreadable(name, out)
	}
	return value, nil
}
