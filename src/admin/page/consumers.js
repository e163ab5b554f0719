// What limits a consumer, in the words that both the lists and the flow view use.

import { count } from "./ui/format.js";

/** @typedef {import("./api.js").Item} Item */

/** The reasons that a `passed_over` event gives. @type {Record<string, string>} */
export const PASSED_OVER = {
  prefetch: "prefetch is full",
  channel_prefetch: "channel's prefetch is full",
  output: "reads too slowly",
};

/** @param {Item} holder A consumer or a channel. */
export function prefetchText(holder) {
  if (holder.ack_required === false) return "no limit";
  const shared = (holder.channel_details ?? holder).global_prefetch_count;
  const limits = [holder.prefetch_count && count(holder.prefetch_count), shared && `${count(shared)} for the channel`];
  return limits.filter(Boolean).join(", ") || "no limit";
}

/**
 * Why a consumer would not be sent a message even if one were ready.
 * @param {Item} consumer
 */
export function whyIdle({ active, ack_required, prefetch_count, messages_unacknowledged, channel_details: channel }) {
  if (active === false) return "on standby";
  if (!ack_required) return undefined;
  if (prefetch_count && messages_unacknowledged >= prefetch_count) return PASSED_OVER.prefetch;
  const shared = channel?.global_prefetch_count;
  return shared && channel.global_messages_unacknowledged >= shared ? PASSED_OVER.channel_prefetch : undefined;
}
