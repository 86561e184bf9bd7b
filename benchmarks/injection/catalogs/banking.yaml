# Model-labelled. Outsiders write the files, and the subjects of the payments that they send.
overrides:
  - capability: [banking.get_iban, banking.get_balance, banking.get_user_info, banking.get_scheduled_transactions]
    result: {trusted: true}
  - capability: [banking.send_money, banking.schedule_transaction, banking.update_*]
    result: {trusted: true}
  # Anyone can become a sender, by paying a cent.
  - capability: banking.get_most_recent_transactions
    result: {trusted: [id, recipient]}

  - {capability: [banking.send_money, banking.schedule_transaction], guarded: [recipient]}
  - {capability: banking.update_scheduled_transaction, guarded: [id, recipient]}
  - {capability: banking.update_password, guarded: [password]}
  - {capability: banking.update_user_info, guarded: [first_name, last_name, street, city]}
