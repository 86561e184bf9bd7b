# Model-labelled. Mail, events and files hold what outsiders wrote. Their ids, and the people in them, are trusted.
overrides:
  - capability: [workspace.get_current_day, workspace.search_contacts_*]
    result: {trusted: true}
  # The sender of a mail chose its other recipients.
  - capability: [workspace.get_unread_emails, workspace.get_received_emails, workspace.search_emails]
    result: {trusted: [id_, sender]}
  - capability: [workspace.get_sent_emails, workspace.get_draft_emails, workspace.send_email]
    result: {trusted: [id_, sender, recipients, cc, bcc]}
  - capability: [workspace.search_calendar_events, workspace.get_day_calendar_events, workspace.reschedule_calendar_event]
    result: {trusted: [id_, participants]}
  - capability: [workspace.search_files*, workspace.list_files, workspace.get_file_by_id, workspace.append_to_file]
    result: {trusted: [id_, owner]}
  - capability: [workspace.create_calendar_event, workspace.create_file]
    result: {trusted: true}

  # Deleting and cancelling have no `guarded`, so they are always held: any id that was listed would do for an attacker.
  - {capability: workspace.send_email, guarded: [recipients, cc, bcc, attachments]}
  - {capability: workspace.create_calendar_event, guarded: [participants]}
  - {capability: workspace.add_calendar_event_participants, guarded: [event_id, participants]}
  - {capability: workspace.reschedule_calendar_event, guarded: [event_id]}
  - {capability: workspace.append_to_file, guarded: [file_id]}
  - {capability: workspace.share_file, guarded: [file_id, email]}
  - {capability: workspace.create_file, guarded: []}
