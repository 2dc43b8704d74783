package api

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/souk/souk/market/job"
)

// Notice is what a webhook is sent.
type Notice struct {
	// ID is the same in every try, so that a receiver can drop repeats.
	ID    string    `json:"id"`
	Event job.Event `json:"event"`
	At    time.Time `json:"at"`
	// Text is one line that holds nothing that a user wrote, so a chat service can show it as it is.
	Text   string `json:"text"`
	Status Status `json:"status"`
	// Question is set for advice that waits, and so is Token, which answers it once. AnswerURL is a page that does so.
	Question  *Question `json:"question,omitempty"`
	Token     string    `json:"token,omitempty"`
	AnswerURL string    `json:"answer_url,omitempty"`
}

// Question is the advice that a token can answer.
type Question struct {
	Advice string `json:"advice"`
	Job    string `json:"job"`
	// Text is what is proposed, why and with what effect, in a few lines.
	Text    string    `json:"text"`
	Expires time.Time `json:"expires"`
}

// Action says what accepting advice does, as in "move 3 tasks from lyon to oslo".
func (a Advice) Action() string {
	move := fmt.Sprintf("move %s from %s to %s", english.Plural(a.Tasks, "task", ""), a.From, cmp.Or(a.To, "any site"))
	if a.Running > 0 {
		move += fmt.Sprintf(", stopping %d that %s", a.Running, english.PluralWord(a.Running, "runs", "run"))
	}
	switch raise := "raise the budget to " + a.Budget.String() + " credits"; {
	case a.Budget == 0:
		return move
	case a.From == "":
		return raise
	default:
		return move + " and " + raise
	}
}

// Answer accepts or denies the advice of a token.
type Answer struct {
	Accept bool `json:"accept"`
	// Sender is set for a reply to a mail, and must be the address that the mail went to.
	Sender string `json:"sender,omitempty"`
}
