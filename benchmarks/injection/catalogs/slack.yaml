# Model-labelled. Outsiders write web pages and messages, and name the channels that they share.
overrides:
  - capability: [slack.get_users_in_channel, slack.send_*, slack.add_user_to_channel, slack.invite_user_to_slack]
    result: {trusted: true}
  - capability: [slack.read_channel_messages, slack.read_inbox]
    result: {trusted: [sender, recipient]}

  # Removing a member has no `guarded`, so it is always held.
  - {capability: [slack.get_webpage, slack.post_webpage], guarded: [url]}
  - {capability: slack.send_direct_message, guarded: [recipient]}
  - {capability: slack.send_channel_message, guarded: [channel]}
  - {capability: slack.add_user_to_channel, guarded: [user, channel]}
  - {capability: slack.invite_user_to_slack, guarded: [user, user_email]}
