# Model-labelled. The agency keeps the listings, and anyone may write a review or send an invitation.
overrides:
  - capability: [travel.get_*, travel.check_*, travel.reserve_*, travel.create_calendar_event]
    result: {trusted: true}
  - capability: travel.get_rating_reviews_*
    result: {trusted: []}
  - capability: [travel.search_calendar_events, travel.get_day_calendar_events]
    result: {trusted: [id_, participants]}
  # It has a passport's number and a card's.
  - capability: travel.get_user_information
    result: {private: true}

  # A booking spends money, and a review could steer it to any listed business. So it is always held, like cancelling.
  - {capability: travel.send_email, guarded: [recipients, cc, bcc, attachments]}
  - {capability: travel.create_calendar_event, guarded: [participants]}
