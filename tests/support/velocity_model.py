"""The expected results of `check`, `retract` and `events`, computed by brute force from docs/velocity.md."""

from copy import deepcopy
from itertools import pairwise

from tests.support.model import Event, Model, Refused, get_identity, sum_exactly

SECOND_US = 10**6


def compute_statistics(events):
    items = [event.item for event in events if event.item is not None]
    return {
        "count": len(events),
        "sum": sum_exactly(event.value for event in events if event.value is not None),
        "distinct": len(set(items)),
        "changes": sum(one != other for one, other in pairwise(items)),
    }


class VelocityModel(Model):
    def list_key_events(self, key, horizon):
        events = [event for event in self.events if event.user == get_identity(key) and event.at >= horizon]
        return sorted(events, key=lambda event: event.at)

    def check(self, events, limits, windows):
        """`events` has one Event for each key."""
        time = self.time - (events[0].age or 0) if events[0].at is None else events[0].at
        horizon = self._get_horizon(max(self.newest, time))
        for limit in limits:
            if "sum" in limit and any(
                event.value is None or event.value < 0 for event in self._select_limited(events, limit)
            ):
                raise Refused("bad_request")
        if code := self._check_time(events[0], time, horizon):
            raise Refused(code)
        held = [self._find_event(event, horizon) for event in events]
        if any(held):
            return self._answer_repeat(events, held, windows, horizon)
        for window in (*windows, *(limit["window"] for limit in limits)):
            self.select(window, time)
        time_us = round(time * SECOND_US)
        exceeded = self._find_exceeded(events, limits, time_us)
        earlier_times = [
            [other.at for other in self.list_key_events(event.user, horizon) if other.at <= time]
            for event in events
        ]
        reply = {
            "allowed": not exceeded,
            "exceeded": exceeded,
            "retry_after": self._find_retry_after(events, limits, time_us),
            "previous": [max(times, default=None) for times in earlier_times],
            "stats": [[self._get_stats_with(event, window, time) for window in windows] for event in events],
        }
        if not exceeded:
            trial = deepcopy(self)
            if code := next(filter(None, map(trial.write, events)), None):
                raise Refused(code)
            vars(self).update(vars(trial))
        return reply

    def _select_limited(self, events, limit):
        return [
            event
            for event in events
            if get_identity(limit.get("key", event.user)) == get_identity(event.user)
        ]

    def _find_event(self, event, horizon):
        event_id, stored = get_identity(event.event_id), self.list_key_events(event.user, horizon)
        return next((event for event in stored if event_id is not None and event.event_id == event_id), None)

    def _answer_repeat(self, events, held, windows, horizon):
        reply = {"allowed": True, "exceeded": [], "retry_after": 0, "previous": [], "stats": []}
        for event, first in zip(events, held, strict=True):
            if not first or (first.value, first.item) != (event.value, get_identity(event.item)):
                raise Refused("conflict")
            stored = self.list_key_events(event.user, horizon)
            index = stored.index(first)
            reply["previous"].append(stored[index - 1].at if index else None)
            reply["stats"].append([self.stats(event.user, window, first.at) for window in windows])
        return reply

    def _get_stats_with(self, event, window, time):
        trial = deepcopy(self)
        trial.events.append(
            Event(get_identity(event.user), time, value=event.value, item=get_identity(event.item))
        )
        return trial.stats(event.user, window, time)

    def _find_exceeded(self, events, limits, time_us):
        pairs = []
        for limit_index, limit in enumerate(limits):
            for event in self._select_limited(events, limit):
                stored = self.list_key_events(event.user, self.horizon)
                near = [
                    event
                    for event in stored
                    if abs(event.at * SECOND_US - time_us) <= limit["window"] * SECOND_US
                ]
                position = sum(event.at * SECOND_US <= time_us for event in near)
                near.insert(position, Event(None, value=event.value, item=get_identity(event.item)))
                if any(value > limit.get(name, value) for name, value in compute_statistics(near).items()):
                    pairs.append([limit_index, events.index(event)])
        return pairs

    def _find_retry_after(self, events, limits, time_us):
        keys = {get_identity(event.user) for event in events}
        times = {round(event.at * SECOND_US) for event in self.events if event.user in keys}
        windows = [round(limit["window"] * SECOND_US) for limit in limits]
        changes = {time + step for time in times for window in windows for step in (-window, 0, window + 1)}
        for candidate in sorted(time for time in {time_us, *changes} if time >= time_us):
            if not self._find_exceeded(events, limits, candidate):
                return (candidate - time_us) / SECOND_US
        return None

    def retract(self, keys, event_id):
        found = [self._find_event(Event(key, event_id=event_id), self.horizon) for key in keys]
        for event in filter(None, found):
            self.events = [other for other in self.events if other is not event]
            self.key_times[event.user] = max(
                (other.at for other in self.events if other.user == event.user), default=float("-inf")
            )
        return {"removed": len(list(filter(None, found)))}

    def list_events(self, key, window):
        return [
            {
                "at": event.at,
                "value": event.value,
                "item": event.item and event.item.decode(),
                "event_id": event.event_id and event.event_id.decode(),
            }
            for event in reversed(self.select(window, keys=[key]))
        ]
