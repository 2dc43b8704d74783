package notify

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// hooks follows no redirect, so a notice and its token go only where the operator said.
var hooks = &http.Client{Timeout: patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (o *Outbox) callWebhook(ctx context.Context, l *letter) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, o.settings.Webhook, strings.NewReader(l.Body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	if o.settings.SecretFile != "" {
		secret, err := readSecret("secret_file", o.settings.SecretFile)
		if err != nil {
			return err
		}
		signature := hmac.New(sha256.New, []byte(secret))
		signature.Write([]byte(l.Body))
		r.Header.Set("Souk-Signature", fmt.Sprintf("sha256=%x", signature.Sum(nil)))
	}
	answer, err := hooks.Do(r)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		// The address is often the webhook's password, and this goes to the log.
		return failed.Err
	} else if err != nil {
		return err
	}
	defer answer.Body.Close()
	refusal := fmt.Errorf("the webhook answered %d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
	switch code := answer.StatusCode; {
	case code < http.StatusMultipleChoices:
		return nil
	case code == http.StatusBadRequest, code == http.StatusRequestEntityTooLarge, code == http.StatusUnprocessableEntity:
		return final{refusal}
	}
	return refusal
}
