package client

import (
	"context"
	"net/url"

	"github.com/souk/souk/node/api"
)

// Question returns the advice that the token of a notice would answer, and changes nothing.
func (c *Client) Question(ctx context.Context, token string) (api.Question, error) {
	return ask[api.Question](ctx, c, get("answers/"+url.PathEscape(token), nil))
}

// Answer spends the token of a notice to accept or deny its advice.
func (c *Client) Answer(ctx context.Context, token string, answer api.Answer) (api.Question, error) {
	return exchange[api.Question](ctx, c, "answers/"+url.PathEscape(token), answer)
}
