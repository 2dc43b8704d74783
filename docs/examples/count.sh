#!/bin/sh
#SOUK --checkpoint
# Counts to $1, a step a second, and can be moved between any two steps.
state=$SOUK_CHECKPOINT_DIR/step
step=$(cat "$state" 2>/dev/null || echo 0)
trap 'asked=yes' USR1
while [ "$step" -lt "$1" ]; do
	step=$((step + 1))
	sleep 1
	echo "step $step at $SOUK_SITE"
	if [ -n "$asked" ]; then
		echo "$step" > "$state"
		exit 85
	fi
done
