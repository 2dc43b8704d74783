package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestNotifyIsReadAndChecked(t *testing.T) {
	c, err := parse("/h", []byte("notify:\n  events: [fail, advice]\n  smtp: localhost:25\n  from: souk@example.org\n"))
	if n := c.Notify; err != nil || fmt.Sprintln(n.Events, n.SMTP, n.From) != "[advice fail] localhost:25 souk@example.org\n" {
		t.Errorf("got %+v, %v", n, err)
	}
	for text, want := range map[string]string{
		"smtp: localhost:25":           "souk.yaml:1: notify: smtp needs from",
		"smtp: localhost":              "souk.yaml:2: notify.smtp",
		"user: ann":                    "password_file",
		"webhook: ftp://host/s3cret":   "not a web address",
		"events: finish":               "not an event",
		"replyto: answers@example.org": `did you mean "reply_to"`,
	} {
		if _, err := parse("/h", []byte("notify:\n  "+text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
